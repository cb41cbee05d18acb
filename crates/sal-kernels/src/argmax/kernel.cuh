// Each row's best column. A block takes a row.
#pragma once
#include "../gpu/common.cuh"

struct ArgmaxArgs {
  Array logits;
  uint32_t* best;
  int vocabulary;
};

KERNEL(argmax, ArgmaxArgs, THREADS) {
  // Zero times a value is NaN exactly when the value is not finite.
  float top = -INFINITY, poison = 0;
  int best = 0;
  BLOCK_QUADS(column, a.vocabulary) {
    Quad x = a.logits.quad(blockIdx.x, column, a.vocabulary, -3.4e38f);
    EACH(i, 4) {
      poison += x[i] * 0;
      if (x[i] > top) top = x[i], best = column + i;
    }
  }
  // The first column that has the largest value is the largest when negated.
  best = -across_block(top == across_block(top, Largest{}) ? -best : -a.vocabulary, Largest{});
  poison = across_block(poison, Add{});
  if (threadIdx.x == 0) a.best[blockIdx.x] = poison == 0 ? best : ~0u;
}
