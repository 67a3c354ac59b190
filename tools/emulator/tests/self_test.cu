// Kernels for test_emulator.py: some with known results, and some with one mistake each.
#include <cooperative_groups.h>

#include "../../../kernels/common.cuh"

#define EACH_THREAD(name, expression) \
  KERNEL name(u32* out) {             \
    u32 t = threadIdx.x;              \
    out[t] = expression;              \
  }
EACH_THREAD(shuffle_index, __shfl_sync(FULL_WARP, t, 11, 8))
EACH_THREAD(shuffle_up, __shfl_up_sync(FULL_WARP, t, 3, 16))
EACH_THREAD(shuffle_down, __shfl_down_sync(FULL_WARP, f64(t), 3, 16))
EACH_THREAD(shuffle_xor, __shfl_xor_sync(FULL_WARP, t, 5))
EACH_THREAD(split_ballot, t % 2 ? __ballot_sync(0xaaaaaaaa, t % 3) : __ballot_sync(0x55555555, 1))
EACH_THREAD(match, __match_any_sync(FULL_WARP, t / 4))
EACH_THREAD(reduce, __reduce_add_sync(FULL_WARP, t))
EACH_THREAD(count, __syncthreads_count(t % 3 == 0))
EACH_THREAD(sum, block_sum(t))

KERNEL exited_lanes(u32* out) {
  if (threadIdx.x % WARP >= 20) return;
  out[threadIdx.x] = __ballot_sync(FULL_WARP, true) + __syncthreads_count(true);
}

KERNEL fresh_shared(u32* out) {
  __shared__ u32 fixed[64];
  out[threadIdx.x] = fixed[threadIdx.x] & dynamic_shared<u32>()[threadIdx.x];
}

// Each block keeps its number in shared memory across a grid barrier and a spin on the last block.
KERNEL together(u32* out) {
  __shared__ u32 own;
  if (threadIdx.x == 0) own = blockIdx.x + 1;
  cooperative_groups::this_grid().sync();
  if (threadIdx.x != 0) return;
  volatile u32* after = out + blockIdx.x + 1;
  bool last = blockIdx.x + 1 == gridDim.x;
  while (!last && *after == ~0u) {
  }
  out[blockIdx.x] = own + (last ? 0 : *after);
}

KERNEL race(u32* out) {
  __shared__ u32 value;
  value = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = value;
}

KERNEL overrun(u32* out) { out[threadIdx.x + 1] = 0; }
KERNEL shared_overrun(u32* out) { *out = dynamic_shared<u32>()[threadIdx.x + 1]; }
KERNEL misaligned(u32* out) { *reinterpret_cast<uint4*>(out + 1) = make_uint4(1, 2, 3, 4); }
KERNEL deadlock(u32*) { threadIdx.x ? __syncthreads() : __syncwarp(); }
KERNEL trap(u32*) { __trap(); }
KERNEL __launch_bounds__(32, 2) bounded(u32*) {}

KERNEL endless(u32* out) {
  while (__ldcg(out)) {
  }
}
