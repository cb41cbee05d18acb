// Each row's largest logits, as pairs of a column and its log-probability. A block takes a row.
#pragma once
#include "../gpu/common.cuh"

struct TopKArgs {
  Array logits;
  uint32_t* choices;
  int vocabulary, count;
};

KERNEL(top_k, TopKArgs, THREADS) {
  const int row = blockIdx.x, width = a.vocabulary;
  float last = INFINITY, top = 0, rest = 0;
  int last_column = -1;
  for (int rank = 0; rank < a.count; ++rank) {
    // The best of what comes after the last choice, by value and then by column.
    float best = -INFINITY;
    int best_column = width;
    BLOCK_QUADS(column, width) {
      Quad x = a.logits.quad(row, column, width, -INFINITY);
      EACH(i, 4) if (x[i] > best && (x[i] < last || (x[i] == last && column + i > last_column))) best = x[i], best_column = column + i;
    }
    last = across_block(best, Largest{});
    last_column = -across_block(best == last ? -best_column : -width, Largest{});
    if (rank == 0) {
      top = last;
      BLOCK_QUADS(column, width) {
        // Zero times a value is NaN exactly when the value is not finite.
        Quad x = a.logits.quad(row, column, width, -3.4e38f);
        EACH(i, 4) rest += fast_exp(x[i] - top) + x[i] * 0;
      }
      rest = logf(across_block(rest, Add{}));
    }
    uint32_t* choice = a.choices + 2 * (size_t(row) * a.count + rank);
    if (threadIdx.x == 0) choice[0] = last_column, choice[1] = __float_as_uint(last - top - rest);
  }
}
