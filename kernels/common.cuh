// What every kernel file shares.
#pragma once

#include <stdint.h>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = unsigned long long;
using i32 = int32_t;
using i64 = long long;
using f32 = float;
using f64 = double;

// The host finds a kernel by its name, which must be unique across all files.
#define KERNEL extern "C" __global__ void
#define DEVICE __device__ __forceinline__

constexpr int WARP = 32;
constexpr u32 FULL_WARP = 0xffffffffu;

DEVICE u64 thread_index() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
DEVICE u64 thread_count() { return u64(gridDim.x) * blockDim.x; }
DEVICE int lane_index() { return threadIdx.x % WARP; }
DEVICE int warp_index() { return threadIdx.x / WARP; }

// The memory that `Launch::shared` asked for.
template <class T>
DEVICE T* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char dynamic_shared_bytes[];
  return reinterpret_cast<T*>(dynamic_shared_bytes);
}

// A kernel launched with `Launch::early` calls this before it touches memory. It also lets the
// next such kernel get ready.
DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// Sums have a fixed order, and every thread gets the result. Blocks are whole warps.
template <class T>
DEVICE T warp_sum(T value) {
  for (int step = WARP / 2; step; step /= 2) value += __shfl_xor_sync(FULL_WARP, value, step);
  return value;
}

template <class T>
DEVICE T block_sum(T value) {
  __shared__ T of_warp[WARP];
  value = warp_sum(value);
  __syncthreads();  // An earlier sum may still be reading.
  if (lane_index() == 0) of_warp[warp_index()] = value;
  __syncthreads();
  return warp_sum(lane_index() < blockDim.x / WARP ? of_warp[lane_index()] : T(0));
}

template <class T>
DEVICE T warp_inclusive_scan(T value) {
  for (int step = 1; step < WARP; step *= 2) {
    T below = __shfl_up_sync(FULL_WARP, value, step);
    if (lane_index() >= step) value += below;
  }
  return value;
}

// The sum over the threads before this one. `total` gets the sum over all.
template <class T>
DEVICE T block_exclusive_scan(T value, T& total) {
  __shared__ T of_warp[WARP];
  T through_me = warp_inclusive_scan(value);
  __syncthreads();
  if (lane_index() == WARP - 1) of_warp[warp_index()] = through_me;
  __syncthreads();
  T warp_total = lane_index() < blockDim.x / WARP ? of_warp[lane_index()] : T(0);
  T through_warp = warp_inclusive_scan(warp_total);
  total = __shfl_sync(FULL_WARP, through_warp, WARP - 1);
  return __shfl_sync(FULL_WARP, through_warp - warp_total, warp_index()) + through_me - value;
}

// True in the block that gets here last, which then sees what all the others wrote before (read
// it with `__ldcg`). `arrivals` starts at 0, and is 0 again afterwards.
DEVICE bool is_last_block(u32* arrivals) {
  __shared__ bool last;
  __syncthreads();
  if (threadIdx.x == 0) {
    u32 blocks = gridDim.x * gridDim.y * gridDim.z;
    __threadfence();
    last = atomicInc(arrivals, blocks - 1) == blocks - 1;
    __threadfence();
  }
  __syncthreads();
  return last;
}
