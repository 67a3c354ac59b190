// Sliced ELL with next to no padding. A slice of 32 rows holds first the rows' first packets of
// entries, then their second ones, and so on, leaving out rows that have ended.
//
// A column takes 16 bits: which of the slice's 32 pages, and where in that page. A slice that
// touches more pages is wide: it holds plain columns, with their upper halves in `high`.
#pragma once

#include "layout_rows.cuh"

// As in `src/sparse/layout/sliced.rs`.
constexpr int PACKET = 2;
constexpr int PAGE_BITS = 11;
// A lane's header has one of the pages, its own row's length, and the mark of a wide slice.
constexpr int LENGTH_SHIFT = 31 - PAGE_BITS;
constexpr u32 WIDE_SLICE = 1u << 31;

using Codes = Pack<u32, PACKET / 2>;

DEVICE u32 header_length(u32 header) { return (header & ~WIDE_SLICE) >> LENGTH_SHIFT; }
DEVICE u32 header_page(u32 header) { return header & ((1u << LENGTH_SHIFT) - 1); }

// Each earlier row has room to fill its last packet, so a slice's place follows from CSR's.
DEVICE u32 first_packet(u32 start, u32 top_row) {
  return (start + top_row * (PACKET - 1)) / PACKET;
}

// Where a step has the packet of the row in this place of the slice. Each lane says whether the row
// in its own place has one. `next` moves on to the following step.
DEVICE u32 take_step(u32& next, bool present, u32 place) {
  u32 lanes = __ballot_sync(FULL_WARP, present),
      packet = next + __popc(lanes & ((1u << place) - 1));
  next += __popc(lanes);
  return packet;
}

template <class T>
struct SlicedLayout : WholeRows<SlicedLayout<T>, T> {
  const u32* starts;
  const u32* headers;
  const Codes* low;
  const Codes* high;
  const Pack<T, PACKET>* values;
  // Stands in for `values` when single precision holds them all exactly.
  const Pack<f32, PACKET>* narrow_values;
  u32 rows, cols;

  // No load is conditional, which halves the instructions. A lane whose row has ended repeats the
  // next lane's reads or reads one packet past the slice, and then drops the product.
  template <bool ALONE, bool WIDE, int STEPS, class Stored, class X>
  DEVICE SumOf<T, X> walk(const Stored* stored, u32 header, u32 next, u32 place, X x) const {
    u32 page = header_page(header) << PAGE_BITS;
    i32 left = header_length(header), own = ALONE ? left : __shfl_sync(FULL_WARP, left, place);
    // A batch's columns are read a turn ahead, so that each turn waits for memory only once.
    u32 packets[STEPS];
    Codes codes[STEPS], upper[STEPS];
    auto read_columns = [&] {
#pragma unroll
      for (int u = 0; u < STEPS; u++, left -= PACKET) {
        packets[u] = take_step(next, left > 0, place);
        codes[u] = low[packets[u]];
        if (WIDE) upper[u] = high[packets[u]];
      }
    };
    read_columns();
    SumOf<T, X> sum = {};
#pragma unroll 1
    for (; __any_sync(FULL_WARP, own > 0); own -= STEPS * PACKET) {
      Stored v[STEPS];
#pragma unroll
      for (int u = 0; u < STEPS; u++) v[u] = stored[packets[u]];
      decltype(x(0u)) at[STEPS * PACKET];
#pragma unroll
      for (int e = 0; e < STEPS * PACKET; e++) {
        auto half = [&](const Codes* all) {
          return all[e / PACKET].at[e % PACKET / 2] >> e % 2 * 16;
        };
        u32 code = half(codes);
        u32 j = WIDE ? half(upper) << 16 | u16(code)
                     : __shfl_sync(FULL_WARP, page, code >> PAGE_BITS) | code % (1u << PAGE_BITS);
        at[e] = x(min(j, cols - 1));
      }
      read_columns();
#pragma unroll
      for (int e = 0; e < STEPS * PACKET; e++) {
        auto product = T(v[e / PACKET].at[e % PACKET]) * at[e];
        if (e < own) sum += product;
      }
    }
    return sum;
  }

  template <class V>
  static constexpr int ROWS = 1;

  struct Head {
    u32 header, start;
  };

  DEVICE Head head(u32 i) const {
    u32 top = i - i % WARP;
    return {__ldg(headers + (top + lane_index())), __ldg(starts + top)};
  }

  template <class Crew, class X, class V>
  DEVICE void sum_rows(Crew, const u32* i, const Head* head, X x, V* sum) const {
    constexpr bool ALONE = Crew::ALONE;
    constexpr int STEPS = (ALONE ? 8 : 4) / PACKET;
    u32 header = head->header, next = first_packet(head->start, *i - *i % WARP);
    u32 place = ALONE ? lane_index() : *i % WARP;
    auto over = [&](auto* stored) {
      *sum = header & WIDE_SLICE
                 ? walk<ALONE, true, (STEPS + 1) / 2>(stored, header, next, place, x)
                 : walk<ALONE, false, STEPS>(stored, header, next, place, x);
    };
    if constexpr (sizeof(T) > sizeof(f32))
      if (narrow_values) return over(narrow_values);
    over(values);
  }
};
