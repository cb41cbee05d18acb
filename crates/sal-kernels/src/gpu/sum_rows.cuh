// Adds a matrix's rows to a vector, in a fixed order. A block takes 8 columns.
#pragma once
#include "common.cuh"

struct SumRowsArgs {
  Array x, sums;
  int rows, width;
};

KERNEL(sum_rows, SumRowsArgs, THREADS) {
  constexpr int COLUMNS = 8, GROUPS = THREADS / COLUMNS;
  __shared__ float parts[GROUPS][COLUMNS];
  int own = threadIdx.x % COLUMNS, group = threadIdx.x / COLUMNS, column = blockIdx.x * COLUMNS + own;
  float sum = 0;
  if (column < a.width) {
#pragma unroll 4
    for (int row = group; row < a.rows; row += GROUPS) sum += a.x.get(row, column);
  }
  parts[group][own] = sum;
  __syncthreads();
  if (group > 0 || column >= a.width) return;
  EACH(i, GROUPS - 1) sum += parts[i + 1][own];
  a.sums.set(0, column, a.sums.get(0, column) + sum);
}
