// Activation, gate and dropout. With `dy`, `out` gets the input's gradient instead of the output.
#pragma once
#include "../dropout/hash.cuh"

// In the order of `Function` in mod.rs.
enum Function { RELU, GELU, GELU_TANH, SILU };

struct ActivationArgs {
  Array x, dy, out;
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
    Quad x = a.x.quad(row, column, width), dy = a.dy ? a.dy.quad(row, column, width) : Quad{}, out, d_gate;
    Quad gate = a.gated ? a.x.quad(row, width + column, 2 * width) : Quad{{1, 1, 1, 1}};
    EACH(i, 4) {
      Point point = evaluate(a.function, x[i]);
      float factor = a.dropout.factor(hash, column + i);
      out[i] = factor * gate[i] * (a.dy ? dy[i] * point.slope : point.value), d_gate[i] = factor * dy[i] * point.value;
    }
    a.out.set_quad(row, column, width, out);
    if (a.dy && a.gated) a.out.set_quad(row, width + column, 2 * width, d_gate);
  }
}
