// RMS and layer norm. A warp takes a row, which stays in the L1 cache between its passes.
#pragma once
#include "../gpu/common.cuh"

struct NormArgs {
  Array x, weight, bias, dy, d_residual, out, d_weights, d_biases;
  int rows, width, block_rows;
  float epsilon;
};

struct Statistics {
  float mean, scale;
};

FN Statistics statistics(const NormArgs& a, int row) {
  float sum = 0, squares = 0;
  if (a.bias) WARP_QUADS(column, a.width) {
    Quad x = a.x.quad(row, column, a.width);
    EACH(i, 4) sum += x[i];
  }
  float mean = a.bias ? across_warp(sum, Add{}) / a.width : 0;
  WARP_QUADS(column, a.width) {
    Quad x = a.x.quad(row, column, a.width, mean);
    EACH(i, 4) squares += (x[i] - mean) * (x[i] - mean);
  }
  return {mean, 1 / sqrtf(across_warp(squares, Add{}) / a.width + a.epsilon)};
}

KERNEL(norm_forward, NormArgs, THREADS, 4) {
  int row = warps_row();
  if (row >= a.rows) return;
  Statistics s = statistics(a, row);
  WARP_QUADS(column, a.width) {
    Quad x = a.x.quad(row, column, a.width), weight = a.weight.quad(0, column, a.width);
    Quad y = a.bias ? a.bias.quad(0, column, a.width) : Quad{};
    EACH(i, 4) y[i] += (x[i] - s.mean) * s.scale * weight[i];
    a.out.set_quad(row, column, a.width, y);
  }
}

// A block takes `block_rows` rows, and writes their part of the weights' gradients as its own row.
KERNEL(norm_backward, NormArgs, THREADS) {
  Statistics* saved = (Statistics*)dynamic_shared();
  int first = blockIdx.x * a.block_rows, rows = min(a.block_rows, a.rows - first), width = a.width;
  for (int row = first + warp(); row < first + rows; row += WARPS) {
    Statistics s = statistics(a, row);
    if (lane() == 0) saved[row - first] = s;
    float shift = 0, along = 0;
    WARP_QUADS(column, width) {
      Quad x = a.x.quad(row, column, width), dy = a.dy.quad(row, column, width), weight = a.weight.quad(0, column, width);
      EACH(i, 4) shift += dy[i] * weight[i], along += dy[i] * weight[i] * (x[i] - s.mean) * s.scale;
    }
    shift = a.bias ? across_warp(shift, Add{}) / width : 0, along = across_warp(along, Add{}) / width;
    WARP_QUADS(column, width) {
      Quad x = a.x.quad(row, column, width), dy = a.dy.quad(row, column, width), weight = a.weight.quad(0, column, width);
      Quad dx = a.d_residual ? a.d_residual.quad(row, column, width) : Quad{};
      EACH(i, 4) dx[i] += (dy[i] * weight[i] - shift - (x[i] - s.mean) * s.scale * along) * s.scale;
      a.out.set_quad(row, column, width, dx);
    }
  }
  __syncthreads();
  BLOCK_QUADS(column, width) {
    Quad d_weight = {}, d_bias = {};
#pragma unroll 4
    for (int row = 0; row < rows; ++row) {
      Quad x = a.x.quad(first + row, column, width), dy = a.dy.quad(first + row, column, width);
      EACH(i, 4) d_weight[i] += dy[i] * (x[i] - saved[row].mean) * saved[row].scale, d_bias[i] += dy[i];
    }
    a.d_weights.set_quad(blockIdx.x, column, width, d_weight);
    if (a.bias) a.d_biases.set_quad(blockIdx.x, column, width, d_bias);
  }
}
