// Activation, gate and dropout. With `dy` it also gives the input's gradient.
#pragma once
#include "../dropout/hash.cuh"

// In the order of `Function` in mod.rs.
enum Function { RELU, GELU, GELU_TANH, SILU };

struct ActivationArgs {
  Array x, y, dy, dx;
  Dropout dropout;
  int rows, width, function, gated;
};

struct Point {
  float value, slope;
};

FN Point evaluate(int function, float x) {
  if (function == RELU) return {x < 0 ? 0 : x, x > 0 ? 1.f : 0.f};
  // Each smooth function is x * gate(x), whose slope is gate + x * gate'.
  float gate, rise;
  if (function == GELU) {
    gate = 0.5f + 0.5f * erff(x * 0.70710678f), rise = 0.39894228f * fast_exp(-0.5f * x * x);
  } else {
    // (1 + tanh u) / 2 is sigmoid(2u).
    float scale = function == SILU ? 1 : 1.59576912f, cubic = function == SILU ? 0 : 0.044715f * x * x;
    gate = sigmoid(scale * x * (1 + cubic)), rise = gate * (1 - gate) * scale * (1 + 3 * cubic);
  }
  return {x * gate, gate + x * rise};
}

KERNEL(activation, ActivationArgs, THREADS, 4) {
  int row = warps_row(), width = a.width;
  if (row >= a.rows) return;
  uint32_t hash = a.dropout.row(row);
  WARP_QUADS(column, width) {
    Quad x = a.x.quad(row, column, width), dy = a.dy ? a.dy.quad(row, column, width) : Quad{}, y, dx, d_gate;
    Quad gate = a.gated ? a.x.quad(row, width + column, 2 * width) : Quad{{1, 1, 1, 1}};
    EACH(i, 4) {
      Point point = evaluate(a.function, x[i]);
      float factor = a.dropout.factor(hash, column + i);
      y[i] = point.value * gate[i] * factor;
      dx[i] = dy[i] * factor * gate[i] * point.slope, d_gate[i] = dy[i] * factor * point.value;
    }
    a.y.set_quad(row, column, width, y);
    if (a.dy) a.dx.set_quad(row, column, width, dx);
    if (a.dy && a.gated) a.dx.set_quad(row, width + column, 2 * width, d_gate);
  }
}
