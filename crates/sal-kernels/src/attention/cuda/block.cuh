// What the three tensor-core passes share: streaming tiles of 64 columns through shared memory, and
// each tile's bias, masks and table gradients.
#pragma once
#include "args.cuh"
#include "tiles.cuh"

// A table entry in shared memory is its bias as f32, with its bin in the low byte.
constexpr uint32_t BIN = 0xff;
// The code of a token that has none. Added to any other, it lies past every table's last entry.
constexpr int NO_CODE = 1 << 24;

struct alignas(16) Columns {
  int code[2][64];  // in bytes of table entries
  uint32_t hash[64];
  float log_sum[64], mean[64];
};
// After it come the tables' entries and then, in the queries' pass, the histograms. mod.rs has its size.
struct Shared {
  Tile tiles[2][2];
  Columns columns[2];
};
static_assert(sizeof(Shared) == 35328, "SHARED_BYTES in mod.rs");

// A tile of columns within a run.
struct Cursor {
  int run, from, end, lead;
  // The first column's code minus the first row's, in the line table.
  int gap;
};

// Reduces over the four threads that share a row.
template <class Combine> FN float across_row(float x, Combine combine) {
  EACH(i, 2) x = combine(x, __shfl_xor_sync(~0u, x, 1 << i));
  return x;
}

template <bool KeyRows, bool Biased, bool Dropping> struct Block {
  const AttentionArgs& a;
  Shared& s = *(Shared*)dynamic_shared();
  const RowTile tile = a.tiles[blockIdx.x];
  const Dropout dropout = a.dropout.for_head(blockIdx.y);
  // The tile in `stage` of shared memory, and the one being fetched.
  Cursor now, next;
  int stage = 1;
  int row_code[2][2];
  uint32_t row_hash[2];
  bool rows_have_codes[2], tile_has_codes;
  // What this thread has fetched of one of the next tile's columns.
  struct {
    int code[2];
    uint32_t place;
    float log_sum, mean;
  } fetched;

  FN bf16* at(const Array& x, int row) const { return (bf16*)x.data + size_t(row) * x.stride + blockIdx.y * 64; }
  FN uint32_t* entries(int t) const { return (uint32_t*)(&s + 1) + a.tables[t].first_entry; }
  // One column for each thread, so there are no conflicts.
  FN float& histogram(uint32_t entry) const { return ((float*)(&s + 1))[a.entries + (entry & BIN) * 128 + threadIdx.x]; }
  FN bool has_line() const { return Biased && a.line; }
  // Whether table `t` is looked up for each pair.
  FN bool by_pair(int t) const { return Biased && t < a.table_count && !(t == 0 && a.line); }
  FN const int* codes(int t, bool rows) const { return rows == KeyRows ? a.tables[t].key_codes : a.tables[t].query_codes; }
  FN uint32_t place(int token, bool key) const { return (key ? a.key_places : dropout.places)[token]; }
  FN uint32_t hash(uint32_t place, bool key) const { return key ? dropout.column_hash(place) : dropout.row_hash(place); }

  FN void begin() {
    enter(tile.first_run), request();
    EACH(t, 2) if (Biased && t < a.table_count) {
      // Scores are scaled after the bias is added, so the bias is divided first.
      const Table& table = a.tables[t];
      for (int i = threadIdx.x; i <= 2 * table.span; i += 128) {
        int bucket = table.bucket(KeyRows ? table.span - i : i - table.span);
        entries(t)[i] = (__float_as_uint(table.values[bucket * a.heads + blockIdx.y] / a.scale) & ~BIN) | (table.first_bin + bucket);
      }
      if (threadIdx.x == 0) entries(t)[2 * table.span + 1] = a.bins - 1;
    }
    EACH(half, 2) {
      int row = my_row() + 8 * half;
      EACH(t, 2) {
        int code = by_pair(t) && row < tile.rows ? codes(t, true)[tile.first + row] : -1;
        row_code[t][half] = code < 0 ? NO_CODE : 4 * (a.tables[t].span - code);
      }
      row_hash[half] = Dropping && row < tile.rows ? hash(place(tile.first + row, KeyRows), KeyRows) : 0;
    }
    EACH(t, 2) rows_have_codes[t] = by_pair(t) && __any_sync(~0u, min(row_code[t][0], row_code[t][1]) < NO_CODE);
  }

  FN void enter(int index) {
    next.run = index;
    if (index == tile.end_run) return;
    Run run = a.runs()[index];
    next = {index, run.from, run.end, run.lead, has_line() ? codes(0, false)[run.from] - codes(0, true)[tile.first] : 0};
  }

  // Starts fetching the next tile into the other stage.
  FN void request() {
    if (next.run == tile.end_run) return;
    const Array &first = KeyRows ? a.queries : a.keys, &second = KeyRows ? a.d_out : a.values;
    load_tile(s.tiles[stage ^ 1][0], at(first, next.from), first.stride, next.end - next.from);
    load_tile(s.tiles[stage ^ 1][1], at(second, next.from), second.stride, next.end - next.from);
    int column = next.from + threadIdx.x % 64;
    bool live = column < next.end;
    EACH(t, 2) fetched.code[t] = by_pair(t) && live ? codes(t, false)[column] : -1;
    if (Dropping) fetched.place = live ? place(column, !KeyRows) : 0;
    if (KeyRows) fetched.log_sum = live ? a.log_sums[a.statistic(column)] : INFINITY;
    if (KeyRows) fetched.mean = live ? a.means[a.statistic(column)] : 0;
  }

  // Waits for the next tile and asks for the one after. Returns false when there is none.
  FN bool advance() {
    if (next.run == tile.end_run) return false;
    now = next, stage ^= 1;
    if (int i = threadIdx.x; i < 64) {
      Columns& columns = s.columns[stage];
      EACH(t, 2) if (by_pair(t)) columns.code[t][i] = fetched.code[t] < 0 ? NO_CODE : 4 * fetched.code[t];
      if (Dropping) columns.hash[i] = hash(fetched.place, !KeyRows);
      if (KeyRows) columns.log_sum[i] = fetched.log_sum * LOG2E, columns.mean[i] = fetched.mean;
    }
    wait_for_copies();
    tile_has_codes = __syncthreads_or(max(fetched.code[0], fetched.code[1]) >= 0);
    next.from += 64, next.gap += 64;
    if (next.from >= next.end) enter(next.run + 1);
    request();
    return true;
  }

  FN const Tile& first_tile() const { return s.tiles[stage][0]; }
  FN const Tile& second_tile() const { return s.tiles[stage][1]; }
  FN int column(int n, int i) const { return 8 * n + my_column() + i % 2; }

  // -1 or 1 if this warp's part of the tile lies wholly beyond the line table's reach.
  FN int side() const {
    int gap = now.gap - 16 * warp(), reach = a.tables[0].reach;
    return gap - 15 >= reach ? 1 : gap + 63 <= -reach ? -1 : 0;
  }
  FN uint32_t side_entry() const { return entries(0)[a.tables[0].span * (1 + side())]; }
  // A thread's 32 elements lie on 18 diagonals.
  FN uint32_t line_entry(int step, int odd) const {
    return entries(0)[a.tables[0].span + now.gap - my_row() + my_column() + 8 * step + odd];
  }
  FN uint32_t pair_entry(int t, int n, int i) const {
    unsigned offset = row_code[t][i / 2] + s.columns[stage].code[t][column(n, i)];
    return *(const uint32_t*)((const char*)entries(t) + min(offset, 8u * a.tables[t].span + 4));
  }
  FN bool kept(int n, int i) const { return !Dropping || dropout.keeps(row_hash[i / 2], s.columns[stage].hash[column(n, i)]); }

  // Adds the biases and masks. A bias that is the same for the whole tile is returned instead.
  FN float add_bias(Sums& scores) const {
    if (has_line() && !side()) EACH(n, 8) EACH(i, 4) scores[n][i] += __uint_as_float(line_entry(n - i / 2, i % 2));
    EACH(t, 2) if (tile_has_codes && rows_have_codes[t]) EACH(n, 8) EACH(i, 4) scores[n][i] += __uint_as_float(pair_entry(t, n, i));
    // Queries past the end need no mask: their log sums are infinite.
    if (!KeyRows && now.from + 64 > now.end) EACH(n, 8) EACH(i, 4) {
      if (now.from + column(n, i) >= now.end) scores[n][i] = -INFINITY;
    }
    if (a.causal) EACH(n, 8) EACH(i, 4) {
      int ahead = now.from + column(n, i) - (tile.first + my_row() + i / 2 * 8);
      if ((KeyRows ? -ahead : ahead) > now.lead) scores[n][i] = -INFINITY;
    }
    return has_line() && side() ? __uint_as_float(side_entry()) : 0;
  }

  FN void add_table_gradients(const Sums& d) const {
    if (has_line() && side()) {
      float sum[4] = {};
      EACH(n, 8) EACH(i, 4) sum[i] += d[n][i];
      histogram(side_entry()) += sum[0] + sum[1] + sum[2] + sum[3];
    } else if (has_line()) {
      // Entries are read first, since the compiler cannot know that the sums do not overwrite them.
      uint32_t found[9][2];
      EACH(n, 9) EACH(odd, 2) found[n][odd] = line_entry(n - 1, odd);
      EACH(n, 9) EACH(odd, 2) histogram(found[n][odd]) += (n > 0 ? d[max(n - 1, 0)][odd] : 0) + (n < 8 ? d[min(n, 7)][2 + odd] : 0);
    }
    EACH(t, 2) if (tile_has_codes && rows_have_codes[t]) EACH(part, 2) {
      uint32_t found[4][4];
      EACH(n, 4) EACH(i, 4) found[n][i] = pair_entry(t, 4 * part + n, i);
      EACH(n, 4) EACH(i, 4) histogram(found[n][i]) += d[4 * part + n][i];
    }
  }

  // Adds up the threads' histograms, as this block's part of the tables' gradients.
  FN void store_table_gradients() const {
    __syncthreads();
    for (int bin = warp(); bin < a.bins - 1; bin += 4) {
      const float* counts = &histogram(bin) - threadIdx.x + lane();
      float total = across_warp(counts[0] + counts[32] + counts[64] + counts[96], Add{});
      if (lane() == 0) a.d_tables[(size_t(blockIdx.x) * (a.bins - 1) + bin) * a.heads + blockIdx.y] = total;
    }
  }
};
