// What the sparse kernels share.
#pragma once

#include "common.cuh"

// Lets a kernel index a by-value argument, or call its methods, without copying it to the stack.
#ifdef __CUDA_ARCH__
#define GRID_CONSTANT __grid_constant__
#else
#define GRID_CONSTANT
#endif

// As in `src/sparse/operator.rs`.
constexpr int PRODUCT_THREADS = 512;
constexpr u32 NO_INDEX = 0xffffffffu;

template <class T>
struct CsrView {
  const u32* starts;
  const u32* columns;
  const T* values;
  u32 rows, cols;
};

DEVICE u32 lanes_below() { return (1u << lane_index()) - 1; }

template <class T>
DEVICE T warp_max(T value) {
  for (int step = WARP / 2; step; step /= 2)
    value = max(value, __shfl_xor_sync(FULL_WARP, value, step));
  return value;
}

// SplitMix64's finaliser, as in `src/sparse/ordering.rs`.
DEVICE u64 mix_bits(u64 bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
  return bits ^ bits >> 31;
}
