// One pass of a block over the memory or a link, which updates it and sums its rows and columns.
#pragma once

#include "block.h"

namespace dnc {

// Sums `Tall` rows over `Lanes` neighbouring lanes, and leaves each total in `Lanes / Tall` of
// them. At first a lane sends on only the rows that it gives up, which saves most of the shuffles.
template <int Lanes, int Tall, int Count>
Sums<Count> deal_rows(Sums<Count> (&rows)[Tall]) {
#pragma unroll
  for (int half = Tall / 2; half > 0; half /= 2) {
    const int distance = Lanes / Tall * half;
    const bool keeps_last = lane() & distance;
#pragma unroll
    for (int r = 0; r < half; ++r)
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        const float first = rows[r][k], last = rows[r + half][k];
        const float received = __shfl_xor_sync(~0u, keeps_last ? first : last, distance);
        rows[r][k] = (keeps_last ? last : first) + received;
      }
  }
  rows[0].template include_neighbours<Lanes / Tall>();
  return rows[0];
}

// How a block covers a matrix. A thread's tile is a quad wide and `kTall` rows high. A group of
// `kLanes` threads spans a strip of columns, and the groups together take a band of its rows.
template <int Rows, int Columns, int SumsEach>
struct Tiling {
  static constexpr int kLanes = least(kWarp, power_of_two(divide_up(Columns, kQuad)));
  static constexpr int kStrip = kLanes * kQuad, kGroups = least(kThreads / kLanes, Rows);
  static constexpr int kFitsRegisters = SumsEach <= 5 ? 4 : SumsEach <= 11 ? 2 : 1;
  static constexpr int kTall =
      least(least(kFitsRegisters, kLanes), power_of_two(divide_up(Rows, kGroups)));

  static int group() { return thread() / kLanes; }
  static int place() { return thread() % kLanes; }

  // Calls `visit(r, c)` for the elements of this thread's tile that are in the matrix.
  template <class Visit>
  static void each_element(int top, int left, Visit visit) {
    if (group() >= kGroups || top >= Rows || left >= Columns) return;
#pragma unroll
    for (int r = 0; r < kTall; ++r)
#pragma unroll
      for (int c = 0; c < kQuad; ++c)
        if ((Rows % kTall == 0 || top + r < Rows) && (Columns % kQuad == 0 || left + c < Columns))
          visit(r, c);
  }

  template <int Along, class Add>
  static void sum_rows(int top, Sums<Along> (&along)[kTall], Add add_to_row) {
    constexpr int kHolders = kLanes / kTall;
    const Sums<Along> sums = deal_rows<kLanes>(along);
    const int row = top + place() / kHolders;
    if (group() < kGroups && row < Rows && place() % kHolders == 0) add_to_row(row, sums);
  }

  // The groups' sums meet in shared memory, which has room for a few at a time.
  template <int Down, class Add>
  static void sum_columns(int strip, const Sums<Down> (&down)[kQuad], Add add_to_column) {
    auto& partial = partial_sums<Array<Table<kGroups, kStrip>, kPartialQuads>>();
#pragma unroll
    for (int first = 0; first < Down; first += kPartialQuads) {
#pragma unroll
      for (int k = first; k < least(Down, first + kPartialQuads); ++k)
#pragma unroll
        for (int c = 0; c < kQuad; ++c)
          if (group() < kGroups) partial[k - first][group()][place() * kQuad + c] = down[c][k];
      __syncthreads();
      each<least(Down, kPartialQuads), kStrip>([&](int k, int j) {
        if (first + k >= Down || strip + j >= Columns) return;
        float sum = 0;
#pragma unroll
        for (int g = 0; g < kGroups; ++g) sum += partial[k][g][j];
        add_to_column(strip + j, first + k, sum);
      });
    }
  }
};

inline void set(float& element, float value) { element = value; }
inline void set(const float&, float) {}

struct Nothing {
  template <class... Arguments>
  void operator()(Arguments...) const {}
};

// Sets `matrix[i][j] = visit(i, j, along, down)`, or only visits a matrix that is constant.
//
// `visit` stores nothing. It adds terms to `Along` sums of row i, and to `Down` sums of column j.
// `add_to_row(i, sums)` gets the first, perhaps in parts. `add_to_column(j, k, sum k)` gets the
// second, whole. A thread stores its tile only when it has made all of it. So its loads overlap,
// and it loads what a row or a column has in common only once.
template <int Along, int Down, class Matrix, class Visit, class ToRow = Nothing,
          class ToColumn = Nothing>
void sweep(Matrix& matrix, Visit visit, ToRow add_to_row = {}, ToColumn add_to_column = {}) {
  constexpr int kColumns = sizeof(matrix[0]) / sizeof(float),
                kRows = sizeof(matrix) / sizeof(matrix[0]);
  using Tiles = Tiling<kRows, kColumns, Along + Down>;
#pragma unroll 1
  for (int strip = 0; strip < kColumns; strip += Tiles::kStrip) {
    const int left = strip + Tiles::place() * kQuad;
    Sums<Down> down[kQuad] = {};
#pragma unroll 1
    for (int band = 0; band < kRows; band += Tiles::kGroups * Tiles::kTall) {
      const int top = band + Tiles::group() * Tiles::kTall;
      Sums<Along> along[Tiles::kTall] = {};
      float tile[Tiles::kTall][kQuad];
      Tiles::each_element(top, left, [&](int r, int c) {
        tile[r][c] = visit(top + r, left + c, along[r], down[c]);
      });
      Tiles::each_element(top, left,
                          [&](int r, int c) { set(matrix[top + r][left + c], tile[r][c]); });
      if constexpr (Along > 0) Tiles::sum_rows(top, along, add_to_row);
    }
    Tiles::sum_columns(strip, down, add_to_column);
  }
  if (Down == 0) __syncthreads();
}

}  // namespace dnc
