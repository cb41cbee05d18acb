// The loss heads. A block takes a row: a dense pass over the vocabulary, then the few targets.
#pragma once
#include "../gpu/common.cuh"

struct Score {
  uint32_t token;
  float score;
};

// With `weights` it writes the logits' gradient to `out`, and otherwise each row's loss.
struct LossArgs {
  Array logits, weights, out;
  const uint32_t* starts;
  const Score* targets;
  int vocabulary, binary;
  float smoothing;
};

KERNEL(loss, LossArgs, THREADS) {
  int row = blockIdx.x, width = a.vocabulary;
  const Score *first = a.targets + a.starts[row], *end = a.targets + a.starts[row + 1];

  // Cross-entropy's softmax is exp(logit - top - rest).
  float top = 0, rest = 0, mass = 0;
  if (!a.binary) {
    top = -INFINITY;
    BLOCK_QUADS(column, width) {
      Quad x = a.logits.quad(row, column, width, -INFINITY);
      EACH(i, 4) top = fmaxf(top, x[i]);
    }
    top = across_block(top, Largest{});
    BLOCK_QUADS(column, width) {
      Quad x = a.logits.quad(row, column, width, -INFINITY);
      EACH(i, 4) rest += fast_exp(x[i] - top);
    }
    rest = logf(across_block(rest, Add{}));
    for (const Score* target = first; target < end; ++target) mass += target->score;
  }

  if (a.weights) {
    float weight = a.weights.get(0, row), even = a.smoothing / width;
    auto dense = [&](float x) { return a.binary ? sigmoid(x) : (fast_exp(x - top - rest) - even) * mass; };
    BLOCK_QUADS(column, width) {
      Quad x = a.logits.quad(row, column, width);
      EACH(i, 4) x[i] = weight * dense(x[i]);
      a.out.set_quad(row, column, width, x);
    }
    __syncthreads();
    // Computed afresh, so that a nearly right prediction is rounded once, after the subtraction.
    for (const Score* target = first + threadIdx.x; target < end; target += THREADS) {
      float x = a.logits.get(row, target->token);
      a.out.set(row, target->token, weight * (dense(x) - (1 - a.smoothing) * target->score));
    }
    return;
  }

  float sum = 0, hits = 0;
  if (a.binary || a.smoothing > 0) BLOCK_QUADS(column, width) {
    Quad x = a.logits.quad(row, column, width, a.binary ? -INFINITY : top);
    EACH(i, 4) sum += a.binary ? (x[i] < 0 ? 0 : x[i]) + log1pf(fast_exp(-fabsf(x[i]))) : x[i] - top;
  }
  sum = across_block(sum, Add{});
  if (threadIdx.x > 0) return;
  for (const Score* target = first; target < end; ++target) hits += target->score * (a.logits.get(row, target->token) - top);
  a.out.set(0, row, (a.binary ? sum : mass * (rest - a.smoothing * sum / width)) - (1 - a.smoothing) * hits);
}
