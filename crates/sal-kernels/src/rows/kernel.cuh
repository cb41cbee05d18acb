// Moving rows by index. An index outside the table reads zeros and writes nothing.
#pragma once
#include "../gpu/common.cuh"

struct RowsArgs {
  Array table, rows;
  const uint32_t* indices;
  int count, table_rows, width;
};

KERNEL(gather_rows, RowsArgs, THREADS) {
  int row = warps_row();
  if (row >= a.count) return;
  uint32_t index = a.indices[row];
  WARP_QUADS(column, a.width) {
    a.rows.set_quad(row, column, a.width, index < uint32_t(a.table_rows) ? a.table.quad(index, column, a.width) : Quad{});
  }
}

KERNEL(set_rows, RowsArgs, THREADS) {
  int row = warps_row();
  if (row >= a.count || a.indices[row] >= uint32_t(a.table_rows)) return;
  WARP_QUADS(column, a.width) a.table.set_quad(a.indices[row], column, a.width, a.rows.quad(row, column, a.width));
}

// `order` lists the rows by index, and `starts` says where each distinct index begins in it.
struct AddRowsArgs {
  Array table, rows;
  const uint32_t *indices, *order, *starts;
  int width;
};

// A block takes 128 columns of one distinct index. Its warps share the rows, since a separator may
// have thousands.
KERNEL(add_rows, AddRowsArgs, THREADS) {
  __shared__ Quad parts[WARPS][32];
  int first = a.starts[blockIdx.x], end = a.starts[blockIdx.x + 1], column = blockIdx.y * 128 + 4 * lane();
  Quad sum = {};
#pragma unroll 4
  for (int place = first + warp(); place < end; place += WARPS) {
    Quad x = a.rows.quad(a.order[place], column, a.width);
    EACH(i, 4) sum[i] += x[i];
  }
  parts[warp()][lane()] = sum;
  __syncthreads();
  if (warp() > 0) return;
  int index = a.indices[a.order[first]];
  sum = a.table.quad(index, column, a.width);
  EACH(part, WARPS) EACH(i, 4) sum[i] += parts[part][lane()][i];
  a.table.set_quad(index, column, a.width, sum);
}
