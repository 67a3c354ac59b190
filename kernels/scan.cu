// Exclusive prefix sums: a total for each tile, a scan of the totals, then a scan within tiles.
#include "common.cuh"

constexpr int THREADS = 256;
constexpr int PER_THREAD = 8;
constexpr int TILE = THREADS * PER_THREAD;

// Leaves in `offsets` the sum before each tile, and in `total` the sum of all.
KERNEL scan_tile_offsets(const u32* counts, u64 n, u64* offsets, u64* total, u32* arrivals) {
  u64 sum = 0;
  for (int k = 0; k < PER_THREAD; k++) {
    u64 i = u64(blockIdx.x) * TILE + k * THREADS + threadIdx.x;
    if (i < n) sum += counts[i];
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) offsets[blockIdx.x] = sum;
  if (!is_last_block(arrivals)) return;
  u32 share = (gridDim.x + THREADS - 1) / THREADS;
  u32 first = threadIdx.x * share, end = min(first + share, gridDim.x);
  sum = 0;
  for (u32 tile = first; tile < end; tile++) sum += __ldcg(offsets + tile);
  u64 all, before = block_exclusive_scan(sum, all);
  for (u32 tile = first; tile < end; tile++) {
    u64 own = __ldcg(offsets + tile);
    offsets[tile] = before;
    before += own;
  }
  if (threadIdx.x == 0) *total = all;
}

// With no `offsets` there is one tile, and this also writes `total`.
KERNEL scan_tiles(u32* counts, u64 n, const u64* offsets, u64* total) {
  u64 first = u64(blockIdx.x) * TILE + threadIdx.x * PER_THREAD, sum = 0, all;
  u32 own[PER_THREAD];
#pragma unroll
  for (int k = 0; k < PER_THREAD; k++) {
    own[k] = first + k < n ? counts[first + k] : 0;
    sum += own[k];
  }
  u64 before = block_exclusive_scan(sum, all) + (offsets ? offsets[blockIdx.x] : 0);
#pragma unroll
  for (int k = 0; k < PER_THREAD; k++) {
    if (first + k < n) counts[first + k] = u32(before);
    before += own[k];
  }
  if (!offsets && threadIdx.x == 0) *total = all;
}
