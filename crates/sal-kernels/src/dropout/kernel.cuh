// out = residual + scale * dropout(x), in any mix of dtypes.
#pragma once
#include "hash.cuh"

struct DropoutArgs {
  Array x, residual, out;
  Dropout dropout;
  int rows, width;
  float scale;
};

KERNEL(dropout, DropoutArgs, THREADS, 4) {
  int row = warps_row();
  if (row >= a.rows) return;
  uint32_t hash = a.dropout.row(row);
  WARP_QUADS(column, a.width) {
    Quad x = a.x.quad(row, column, a.width), out = a.residual ? a.residual.quad(row, column, a.width) : Quad{};
    EACH(i, 4) out[i] += x[i] * a.scale * a.dropout.factor(hash, column + i);
    a.out.set_quad(row, column, a.width, out);
  }
}
