// Matrices whose entries lie on a few diagonals, and so need no column indices.
#pragma once

#include "sparse.cuh"

// As in `src/sparse/layout/diagonals.rs`.
constexpr int MOST_DIAGONALS = 128;
constexpr int MOST_STENCIL_POINTS = 32;
constexpr int MOST_KINDS = 256;
// Offsets come in groups of this many. The last is filled up with one that misses every column.
constexpr int TERM_GROUP = 8;

// A zero stands for no entry, so it must not let an infinity or a NaN of x through.
template <class T>
DEVICE T add_product(T sum, T a, T x) {
  return a != T(0) ? sum + a * x : sum;
}

// Row i's entry on diagonal t is values[places[t] + i]. In a symmetric matrix, a diagonal below
// the main one points into its mirror image, which is then read a second time from the cache.
template <class T>
struct DiagonalsLayout {
  const T* values;
  u32 rows, cols;
  u32 terms, unused;
  u32 offsets[MOST_DIAGONALS];
  u32 places[MOST_DIAGONALS];

  template <class X>
  DEVICE T row(u32 i, X x) const {
    u32 limit = i < rows ? cols : 0;
    T sum = 0;
#pragma unroll 1
    for (u32 t = 0; t < terms; t += TERM_GROUP) {
      T v[TERM_GROUP], at[TERM_GROUP];
#pragma unroll
      for (int u = 0; u < TERM_GROUP; u++) {
        u32 j = i + offsets[t + u];
        v[u] = j < limit ? __ldg(values + (places[t + u] + i)) : T(0);
        at[u] = j < limit ? T(x(j)) : T(0);
      }
#pragma unroll
      for (int u = 0; u < TERM_GROUP; u++) sum = add_product(sum, v[u], at[u]);
    }
    return sum;
  }

  template <class Visit>
  DEVICE void for_each_entry(u32 i, Visit visit) const {
    u32 limit = i < rows ? cols : 0;
#pragma unroll 2
    for (u32 t = 0; t < terms; t++) {
      u32 j = i + offsets[t];
      visit(j, j < limit ? __ldg(values + (places[t] + i)) : T(0));
    }
  }

  template <class X, class Finish>
  DEVICE void for_each_row(X x, Finish finish) const {
    thread_for_each_row(*this, x, finish);
  }
};

// Diagonals with few kinds of row: a byte a row picks its values from a table.
template <class T>
struct StencilLayout {
  const T* table;
  const u8* kinds;
  u32 rows, cols;
  u32 terms, table_width;
  u32 offsets[MOST_STENCIL_POINTS];

  DEVICE const T* values_of(u32 i) const {
    return table + (i < rows ? __ldg(kinds + i) : 0) * table_width;
  }

  template <class X>
  DEVICE T row(u32 i, X x) const {
    u32 limit = i < rows ? cols : 0;
    const T* values = values_of(i);
    T sum = 0;
#pragma unroll 1
    for (u32 t = 0; t < terms; t += TERM_GROUP) {
      T at[TERM_GROUP];
#pragma unroll
      for (int u = 0; u < TERM_GROUP; u++) {
        u32 j = i + offsets[t + u];
        at[u] = j < limit ? T(x(j)) : T(0);
      }
#pragma unroll
      for (int u = 0; u < TERM_GROUP; u++) sum = add_product(sum, __ldg(values + t + u), at[u]);
    }
    return sum;
  }

  template <class Visit>
  DEVICE void for_each_entry(u32 i, Visit visit) const {
    const T* values = values_of(i);
#pragma unroll 2
    for (u32 t = 0; t < terms; t++) visit(i + offsets[t], i < rows ? __ldg(values + t) : T(0));
  }

  template <class X, class Finish>
  DEVICE void for_each_row(X x, Finish finish) const {
    thread_for_each_row(*this, x, finish);
  }
};
