// Visiting a CSR matrix entry by entry, so that no thread's work depends on a row's length.
#pragma once

#include "sparse.cuh"

// As in `src/sparse/pattern.rs`.
constexpr u32 ENTRIES_PER_WARP = 512;

// The row, from `low` to `high`, that holds position k.
DEVICE u32 row_of(const u32* starts, u32 low, u32 high, u32 k) {
  while (low < high) {
    u32 middle = high - (high - low) / 2;
    starts[middle] <= k ? low = middle : high = middle - 1;
  }
  return low;
}

// The first position from `first` to `end` whose column is at least j.
DEVICE u32 seek_column(const u32* columns, u32 first, u32 end, u32 j) {
  while (first < end) {
    u32 middle = first + (end - first) / 2;
    columns[middle] < j ? first = middle + 1 : end = middle;
  }
  return first;
}

// Calls visit(row, position) with consecutive positions across a warp. The warp stays together, so
// the very last position may be visited more than once.
template <class Visit>
DEVICE void for_each_position(const u32* starts, u32 rows, Visit visit) {
  u32 first = thread_index() / WARP * ENTRIES_PER_WARP, entries = starts[rows];
  if (first >= entries) return;
  u32 last = min(first + ENTRIES_PER_WARP, entries) - 1;
  u32 bound = row_of(starts, 0, rows - 1, lane_index() ? last : first);
  u32 low = __shfl_sync(FULL_WARP, bound, 0), high = __shfl_sync(FULL_WARP, bound, 1);
  for (; first <= last; first += WARP) {
    u32 k = min(first + lane_index(), last);
    visit(row_of(starts, low, high, k), k);
  }
}
