// Matrices whose entries lie on a few diagonals, and so need no column indices.
#pragma once

#include "layout_rows.cuh"

// As in `src/sparse/layout/diagonals.rs`.
constexpr int MOST_DIAGONALS = 128;
constexpr int MOST_STENCIL_POINTS = 32;
constexpr int MOST_KINDS = 256;
// Offsets come in groups of this many. The last is filled up with one that misses every column.
constexpr int TERM_GROUP = 8;

// A zero stands for no entry, so it must not let an infinity or a NaN of x through.
template <class T, class V, class X>
DEVICE void add_product(V& sum, T a, X x) {
  if (a != T(0)) sum += a * x;
}

// Row i's entry on diagonal t is values[places[t] + i]. In a symmetric matrix, a diagonal below
// the main one points into its mirror image, which is then read a second time from the cache.
template <class T>
struct DiagonalsLayout : WholeRows<DiagonalsLayout<T>, T> {
  const T* values;
  u32 rows, cols;
  u32 terms, unused;
  u32 offsets[MOST_DIAGONALS];
  u32 places[MOST_DIAGONALS];

  template <class V>
  static constexpr int ROWS = 1;

  DEVICE int head(u32) const { return 0; }

  template <class Crew, class X, class V>
  DEVICE void sum_rows(Crew, const u32* i, const int*, X x, V (&sums)[1]) const {
#pragma unroll 1
    for (u32 t = 0; t < terms; t += TERM_GROUP) {
      T v[TERM_GROUP];
      decltype(x(0u)) at[TERM_GROUP];
#pragma unroll
      for (int u = 0; u < TERM_GROUP; u++) {
        u32 j = i[0] + offsets[t + u];
        v[u] = 0, at[u] = {};
        if (j < cols) v[u] = __ldg(values + (places[t + u] + i[0])), at[u] = x(j);
      }
#pragma unroll
      for (int u = 0; u < TERM_GROUP; u++) add_product(sums[0], v[u], at[u]);
    }
  }
};

// Diagonals with few kinds of row: a byte a row picks its values from a table.
template <class T>
struct StencilLayout : WholeRows<StencilLayout<T>, T> {
  const T* table;
  const u8* kinds;
  u32 rows, cols;
  u32 terms, table_width;
  u32 offsets[MOST_STENCIL_POINTS];

  template <class V>
  static constexpr int ROWS = sizeof(V) <= sizeof(f64) ? 2 : 1;

  DEVICE u32 head(u32 i) const { return __ldg(kinds + i); }

  // Where a diagonal leaves the matrix, the row's kind has a zero for it.
  template <class Crew, class X, class V, int ROWS>
  DEVICE void sum_rows(Crew, const u32* i, const u32* kind, X x, V (&sums)[ROWS]) const {
    constexpr int WIDTH = 16 / sizeof(T);
#pragma unroll 1
    for (u32 t = 0; t < terms; t += TERM_GROUP) {
      decltype(x(0u)) at[ROWS][TERM_GROUP];
#pragma unroll
      for (int u = 0; u < TERM_GROUP; u++) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
          at[r][u] = x(min(i[r] + offsets[t + u], cols - 1));
        }
      }
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        auto packs = reinterpret_cast<const Pack<T, WIDTH>*>(table + (kind[r] * table_width + t));
#pragma unroll
        for (int u = 0; u < TERM_GROUP; u += WIDTH) {
          Pack<T, WIDTH> v = packs[u / WIDTH];
#pragma unroll
          for (int c = 0; c < WIDTH; c++) add_product(sums[r], v.at[c], at[r][u + c]);
        }
      }
    }
  }
};
