// Sliced ELL with no padding. A slice of 32 rows keeps its place in the CSR arrays, but holds first
// the rows' first entries, then their second ones, and so on, leaving out rows that have ended.
//
// A column takes 16 bits: which of the slice's 32 pages, and where in that page. A slice that
// touches more pages is wide: it holds plain columns, with their upper halves in `high`.
#pragma once

#include "sparse.cuh"

constexpr int PAGE_BITS = 11;
// A lane's header has one of the pages, its own row's length, and the mark of a wide slice.
constexpr int LENGTH_SHIFT = 31 - PAGE_BITS;
constexpr u32 WIDE_SLICE = 1u << 31;

DEVICE u32 header_length(u32 header) { return (header & ~WIDE_SLICE) >> LENGTH_SHIFT; }
DEVICE u32 header_page(u32 header) { return header & ((1u << LENGTH_SHIFT) - 1); }

// Where this lane's entry of a step is, if it has one. `next` moves on to the following step.
DEVICE u32 take_step(u32& next, bool present) {
  u32 lanes = __ballot_sync(FULL_WARP, present), place = next + __popc(lanes & lanes_below());
  next += __popc(lanes);
  return place;
}

template <class T>
struct SlicedLayout {
  const u32* starts;
  const u32* headers;
  const u16* low;
  const u16* high;
  const T* values;
  // Stands in for `values` when single precision holds them all exactly.
  const f32* narrow_values;
  u32 rows, cols;

  template <int STEPS, class Visit>
  DEVICE void walk(u32 i, Visit visit) const {
    if (i - lane_index() >= rows) return;
    u32 header = __ldg(headers + i), next = __ldg(starts + (i - lane_index()));
    u32 length = header_length(header);
    bool wide = header & WIDE_SLICE, narrow = sizeof(T) > sizeof(f32) && narrow_values;
    for (u32 k = 0; __any_sync(FULL_WARP, k < length); k += STEPS) {
      u32 code[STEPS], upper[STEPS];
      T v[STEPS];
#pragma unroll
      for (int u = 0; u < STEPS; u++) {
        bool present = k + u < length;
        u32 place = take_step(next, present);
        code[u] = present ? __ldg(low + place) : 0;
        upper[u] = present && wide ? __ldg(high + place) : 0;
        v[u] = !present ? T(0) : narrow ? T(__ldg(narrow_values + place)) : __ldg(values + place);
      }
#pragma unroll
      for (int u = 0; u < STEPS; u++) {
        u32 page = header_page(__shfl_sync(FULL_WARP, header, code[u] >> PAGE_BITS));
        u32 paged = page << PAGE_BITS | (code[u] & ((1u << PAGE_BITS) - 1));
        visit(k + u < length, wide ? upper[u] << 16 | code[u] : paged, v[u]);
      }
    }
  }

  template <class X>
  DEVICE T row(u32 i, X x) const {
    T sum = 0;
    walk<4>(i, [&](bool present, u32 j, T v) { sum += v * (present ? T(x(j)) : T(0)); });
    return sum;
  }

  template <class Visit>
  DEVICE void for_each_entry(u32 i, Visit visit) const {
    walk<2>(i, [&](bool, u32 j, T v) { visit(j, v); });
  }

  template <class X, class Finish>
  DEVICE void for_each_row(X x, Finish finish) const {
    thread_for_each_row(*this, x, finish);
  }
};
