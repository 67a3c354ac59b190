// What the multigrid kernels share. `src/amg/steps.rs` explains the constants.
#pragma once

#include "sparse.cuh"

constexpr f64 STRONG = 0.25;
constexpr f64 DOMINANT = 0.2;
constexpr int WEIGHTS = 4;
constexpr f64 GREATEST_WEIGHT = 4.0;
constexpr f64 NULL_PIVOT = 1e-11;
constexpr f64 NEGATIVE_PIVOT = -1e-3;
constexpr f32 GREATEST_ENTRY = 1e4f;
constexpr f64 GREATEST_INVERSE = 1e14;
constexpr f64 LEAST_FACTOR_PIVOT = 1e-5;
constexpr f32 TIGHT = 0.35f;
constexpr u32 LONGEST_COLUMN = 8192;

// The block size of `Launch::each`.
constexpr int THREADS = 256;

DEVICE u32 mix(u32 x) {
  x = (x ^ x >> 16) * 0x7feb352du;
  x = (x ^ x >> 15) * 0x846ca68bu;
  return x ^ x >> 16;
}

// Columns must ascend.
template <class T>
DEVICE T entry_of(const CsrView<T>& a, u32 i, u32 j) {
  u32 low = a.starts[i], end = a.starts[i + 1];
  for (u32 high = end; low < high;) {
    u32 middle = low + (high - low) / 2;
    if (a.columns[middle] < j)
      low = middle + 1;
    else
      high = middle;
  }
  return low < end && a.columns[low] == j ? a.values[low] : T(0);
}

// The lanes that share a row: a power of two of them. The whole warp must join in a reduction.
struct Team {
  u32 row, lane, lanes;
  bool has_row;

  DEVICE Team(u32 rows, u32 lanes_log2) {
    lanes = 1u << lanes_log2;
    lane = threadIdx.x & (lanes - 1);
    has_row = thread_index() >> lanes_log2 < rows;
    row = u32(thread_index() >> lanes_log2);
  }

  DEVICE bool leads() const { return has_row && lane == 0; }

  // Calls visit(position) for this lane's share of the row.
  template <class Visit>
  DEVICE void for_each(const u32* starts, bool wanted, Visit visit) const {
    if (!wanted) return;
    u32 end = starts[row + 1];
#pragma unroll 2
    for (u32 at = starts[row] + lane; at < end; at += lanes) visit(at);
  }

  template <class T>
  DEVICE T sum(T value) const {
    for (u32 step = lanes / 2; step; step /= 2) value += __shfl_xor_sync(FULL_WARP, value, step);
    return value;
  }

  template <class T>
  DEVICE T least(T value) const {
    for (u32 step = lanes / 2; step; step /= 2)
      value = min(value, __shfl_xor_sync(FULL_WARP, value, step));
    return value;
  }

  DEVICE u32 sum_before(u32 value) const {
    u32 through = value;
    for (u32 step = 1; step < lanes; step *= 2) {
      u32 below = __shfl_up_sync(FULL_WARP, through, step);
      if (lane >= step) through += below;
    }
    return through - value;
  }
};

// Spares the atomic when it would change nothing.
template <class T>
DEVICE void raise_to(T* greatest, T value) {
  if (value > __ldcg(greatest)) atomicMax(greatest, value);
}
