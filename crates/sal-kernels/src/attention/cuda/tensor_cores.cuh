// Attention on tensor cores, for bf16 heads of width 64. A block has four warps of 16 rows each.
#pragma once
#include "block.cuh"

namespace tensor_cores {

template <bool Biased, bool Dropping> FN void forward(const AttentionArgs& a) {
  Block<false, Biased, Dropping> b{a};
  const float to_log2 = a.scale * LOG2E;
  Operand queries, weights;
  Sums out = {}, scores = {};
  float top[2] = {-INFINITY, -INFINITY}, sum[2] = {};
  load_operand(queries, b.at(a.queries, b.tile.first), a.queries.stride, b.tile.rows), b.begin();
  while (b.advance()) {
    multiply<true>(scores, queries, b.first_tile()), finish(scores);
    float shift = b.add_bias(scores);
    EACH(half, 2) {
      float most = -INFINITY;
      EACH(n, 8) most = fmaxf(most, fmaxf(scores[n][2 * half], scores[n][2 * half + 1]));
      most = fmaxf(top[half], across_row(most, Largest{}) + shift);
      float fade = fast_exp2((top[half] - most) * to_log2), offset = (shift - most) * to_log2;
      top[half] = most, sum[half] *= fade;
      EACH(n, 8) EACH(odd, 2) {
        int i = 2 * half + odd;
        float weight = fast_exp2(scores[n][i] * to_log2 + offset);
        sum[half] += weight, out[n][i] *= fade, scores[n][i] = b.kept(n, i) ? weight : 0;
      }
    }
    to_operand(weights, scores), multiply<false>(out, weights, b.second_tile()), finish(out);
  }
  EACH(half, 2) {
    int row = my_row() + 8 * half;
    sum[half] = across_row(sum[half], Add{});
    if (row < b.tile.rows && !my_column()) a.log_sums[a.statistic(b.tile.first + row)] = top[half] * a.scale + logf(sum[half]);
  }
  store(b.at(a.out, b.tile.first), a.out.stride, b.tile.rows, out, a.dropout.scale / sum[0], a.dropout.scale / sum[1]);
}

// Also the tables' gradients, and each query's mean for the next pass.
template <bool Biased, bool Dropping> FN void queries(const AttentionArgs& a) {
  Block<false, Biased, Dropping> b{a};
  const int first = b.tile.first, rows = b.tile.rows;
  const float to_log2 = a.scale * LOG2E;
  Operand queries, d_out, spare;
  Sums d_queries = {}, scores = {}, d_weights = {};
  float log_sum[2], mean[2] = {};
  load_operand(queries, b.at(a.queries, first), a.queries.stride, rows);
  load_operand(d_out, b.at(a.d_out, first), a.d_out.stride, rows);
  load_operand(spare, b.at(a.out, first), a.out.stride, rows), b.begin();
  if (Biased) for (int bin = 0; bin < a.bins; ++bin) b.histogram(bin) = 0;
  EACH(k, 4) EACH(i, 4) mean[i % 2] += low_half(spare[k][i]) * low_half(d_out[k][i]) + high_half(spare[k][i]) * high_half(d_out[k][i]);
  EACH(half, 2) {
    int row = my_row() + 8 * half;
    mean[half] = across_row(mean[half], Add{});
    log_sum[half] = row < rows ? a.log_sums[a.statistic(first + row)] * LOG2E : INFINITY;
    if (row < rows && !my_column()) a.means[a.statistic(first + row)] = mean[half];
  }
  while (b.advance()) {
    multiply<true>(scores, queries, b.first_tile()), multiply<true>(d_weights, d_out, b.second_tile());
    finish(scores), finish(d_weights);
    float shift = b.add_bias(scores) * to_log2;
    EACH(n, 8) EACH(i, 4) {
      float weight = fast_exp2(scores[n][i] * to_log2 + (shift - log_sum[i / 2]));
      scores[n][i] = weight * ((b.kept(n, i) ? d_weights[n][i] : 0) * a.dropout.scale - mean[i / 2]);
    }
    if (Biased) b.add_table_gradients(scores);
    to_operand(spare, scores), multiply<false>(d_queries, spare, b.first_tile()), finish(d_queries);
  }
  store(b.at(a.d_queries, first), a.d_queries.stride, rows, d_queries, a.scale, a.scale);
  if (Biased) b.store_table_gradients();
}

template <bool Biased, bool Dropping> FN void keys(const AttentionArgs& a) {
  Block<true, Biased, Dropping> b{a};
  const int first = b.tile.first, rows = b.tile.rows;
  const float to_log2 = a.scale * LOG2E;
  Operand keys, values, weights, gradients;
  Sums d_keys = {}, d_values = {}, scores = {}, d_scores = {};
  load_operand(keys, b.at(a.keys, first), a.keys.stride, rows);
  load_operand(values, b.at(a.values, first), a.values.stride, rows), b.begin();
  while (b.advance()) {
    multiply<true>(scores, keys, b.first_tile()), multiply<true>(d_scores, values, b.second_tile());
    finish(scores), finish(d_scores);
    float shift = b.add_bias(scores) * to_log2;
    const Columns& columns = b.s.columns[b.stage];
    EACH(n, 8) EACH(i, 4) {
      float weight = fast_exp2(scores[n][i] * to_log2 + (shift - columns.log_sum[b.column(n, i)]));
      scores[n][i] = b.kept(n, i) ? weight : 0;
      d_scores[n][i] = weight * ((b.kept(n, i) ? d_scores[n][i] : 0) * a.dropout.scale - columns.mean[b.column(n, i)]);
    }
    to_operand(weights, scores), to_operand(gradients, d_scores);
    multiply<false>(d_values, weights, b.second_tile()), multiply<false>(d_keys, gradients, b.first_tile());
    finish(d_values), finish(d_keys);
  }
  store(b.at(a.d_keys, first), a.d_keys.stride, rows, d_keys, a.scale, a.scale);
  store(b.at(a.d_values, first), a.d_values.stride, rows, d_values, a.dropout.scale, a.dropout.scale);
}

}  // namespace tensor_cores

// The last number is how many blocks should fit on a multiprocessor, which caps the registers.
#define PASSES(suffix, biased, dropping)                                                             \
  KERNEL(forward##suffix, AttentionArgs, 128, 4) { tensor_cores::forward<biased, dropping>(a); } \
  KERNEL(queries##suffix, AttentionArgs, 128, 3) { tensor_cores::queries<biased, dropping>(a); } \
  KERNEL(keys##suffix, AttentionArgs, 128, 2) { tensor_cores::keys<biased, dropping>(a); }

PASSES(_bare, false, false)
PASSES(_dropping, false, true)
PASSES(_biased, true, false)
PASSES(_biased_dropping, true, true)
