// The gradient's norm, and clipping with Adam. The norm never leaves the device.
#pragma once
#include "../gpu/common.cuh"

#define GRID_QUADS(index, count) \
  for (size_t index = 4 * (size_t(blockIdx.x) * THREADS + threadIdx.x); index < (count); index += size_t(4) * gridDim.x * THREADS)

struct SquaresArgs {
  Array x, sums;
  uint64_t count;
};

// One sum for each block.
KERNEL(sum_of_squares, SquaresArgs, THREADS) {
  float sum = 0;
  GRID_QUADS(index, a.count) {
    Quad x = a.x.quad(0, index, a.count);
    EACH(i, 4) sum += x[i] * x[i];
  }
  sum = across_block(sum, Add{});
  if (threadIdx.x == 0) a.sums.set(blockIdx.x, 0, sum);
}

// The floats after `norm_epsilon` are `Adam::coefficients`.
struct AdamArgs {
  Array value, gradient, first, second, norm;
  uint64_t count;
  float max_norm, norm_epsilon, step, root_scale, epsilon, decay, beta1, beta2, rest1, rest2;
};

KERNEL(adam, AdamArgs, THREADS, 4) {
  float norm = a.norm.get(0, 0), clip = fminf(1, a.max_norm / (norm + a.norm_epsilon));
  GRID_QUADS(index, a.count) {
    if (norm < INFINITY) {
      Quad value = a.value.quad(0, index, a.count), gradient = a.gradient.quad(0, index, a.count);
      Quad first = a.first.quad(0, index, a.count), second = a.second.quad(0, index, a.count);
      EACH(i, 4) {
        float g = gradient[i] * clip;
        first[i] = a.beta1 * first[i] + a.rest1 * g, second[i] = a.beta2 * second[i] + a.rest2 * g * g;
        value[i] = value[i] * a.decay - a.step * first[i] / (sqrtf(second[i]) * a.root_scale + a.epsilon);
      }
      a.value.set_quad(0, index, a.count, value);
      a.first.set_quad(0, index, a.count, first), a.second.set_quad(0, index, a.count, second);
    }
    a.gradient.set_quad(0, index, a.count, Quad{});
  }
}
