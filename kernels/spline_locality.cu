// Two ways to fetch fewer bytes for each point of a large batch. Neither changes a result's bits.
#include "spline_axis.cuh"

// Stacking follows each coefficient with the next three along the second-last axis, so a cubic's
// 4 x 4 patch is one run of memory.
template <class T>
DEVICE void stack(const T* coefficients, u64 count, u64 row_length, T* stacked) {
  u64 to = thread_index(), from = to / 4 + to % 4 * row_length;
  if (to < 4 * count) stacked[to] = from < count ? coefficients[from] : 0;
}

KERNEL spline_stack_f32(const f32* coefficients, u64 count, u64 row_length, f32* stacked) {
  stack(coefficients, count, row_length, stacked);
}

KERNEL spline_stack_f64(const f64* coefficients, u64 count, u64 row_length, f64* stacked) {
  stack(coefficients, count, row_length, stacked);
}

// Sorting puts together the points of each tile, which is one of a lattice of equal boxes.
struct Tiling {
  f64 low[MOST_AXES], tiles_per_unit[MOST_AXES];
  u32 tiles[MOST_AXES];
  u32 rank, periodic;

  DEVICE u32 tile_of(const Points& points, u32 point) const {
    f64 xs[MOST_AXES];
#pragma unroll
    for (int a = 0; a < MOST_AXES; a++) xs[a] = a < rank ? points.coordinate(a, point) : 0;
    u32 tile = 0;
#pragma unroll
    for (int a = 0; a < MOST_AXES; a++) {
      if (a == rank) break;
      int along = __double2int_rd((xs[a] - low[a]) * tiles_per_unit[a]), count = tiles[a];
      if (periodic >> a & 1) along = (along % count + count) % count;
      tile = tile * count + max(0, min(along, count - 1));
    }
    return tile;
  }
};

constexpr int SAMPLE = 1024;
constexpr int SAMPLES = 4;
constexpr int HASH_BITS = 15;
constexpr int PER_THREAD = 4;

// Points that follow each other through few tiles find their coefficients cached without sorting.
KERNEL spline_judge_order(const __grid_constant__ Tiling tiling,
                          const __grid_constant__ Points points, u32* is_sorted) {
  __shared__ u32 seen[SAMPLES][(1 << HASH_BITS) / 32];
  for (int sample = 0; sample < SAMPLES; sample++) seen[sample][threadIdx.x] = 0;
  __syncthreads();
  int fresh = 0;
#pragma unroll
  for (int sample = 0; sample < SAMPLES; sample++) {
    u32 point = min(points.count / SAMPLES * sample + threadIdx.x, points.count - 1);
    u32 hash = tiling.tile_of(points, point) * 0x9e3779b1u >> (32 - HASH_BITS);
    fresh += !(atomicOr(&seen[sample][hash / 32], 1u << hash % 32) >> hash % 32 & 1);
  }
  fresh = block_sum(fresh);
  if (threadIdx.x == 0) *is_sorted = fresh > SAMPLES * SAMPLE * 5 / 8;
}

// Counts each tile's points, and gives each point a ticket: its tile, and its place in that.
KERNEL spline_count_tiles(const __grid_constant__ Tiling tiling,
                          const __grid_constant__ Points points, const u32* is_sorted, u32* counts,
                          uint2* tickets) {
  if (!*is_sorted) return;
  u32 first = blockIdx.x * PER_THREAD * blockDim.x + threadIdx.x;
  u32 tiles[PER_THREAD], peers[PER_THREAD], before[PER_THREAD];
#pragma unroll
  for (int k = 0; k < PER_THREAD; k++) {
    u32 point = first + k * blockDim.x;
    tiles[k] = point < points.count ? tiling.tile_of(points, point) : ~0u;
  }
#pragma unroll
  for (int k = 0; k < PER_THREAD; k++) {
    peers[k] = __match_any_sync(FULL_WARP, tiles[k]);
    bool leads = tiles[k] != ~0u && lane_index() == __ffs(peers[k]) - 1;
    before[k] = leads ? atomicAdd(counts + tiles[k], u32(__popc(peers[k]))) : 0;
  }
#pragma unroll
  for (int k = 0; k < PER_THREAD; k++) {
    u32 place = __shfl_sync(FULL_WARP, before[k], __ffs(peers[k]) - 1);
    place += __popc(peers[k] & ((1u << lane_index()) - 1));
    if (tiles[k] != ~0u) tickets[first + k * blockDim.x] = make_uint2(tiles[k], place);
  }
}

// A record is a point's coordinates and then its index, as `1 << shift` numbers. A thread moves
// one.
template <class T>
DEVICE void sort_points(const Points& points, u32 rank, u32 shift, const u32* is_sorted,
                        const u32* __restrict__ starts, const uint2* __restrict__ tickets,
                        T* __restrict__ records) {
  if (!*is_sorted) return;
  u32 field = threadIdx.x & ((1 << shift) - 1), at_once = blockDim.x >> shift;
  u32 first = blockIdx.x * PER_THREAD * at_once + (threadIdx.x >> shift), slots[PER_THREAD];
  const T* column = static_cast<const T*>(points.columns[min(field, rank - 1)]);
  T numbers[PER_THREAD];
#pragma unroll
  for (int k = 0; k < PER_THREAD; k++) {
    u32 point = min(first + k * at_once, points.count - 1);
    uint2 ticket = tickets[point];
    numbers[k] = field < rank ? __ldcs(column + u64(point) * points.stride) : T(point);
    slots[k] = starts[ticket.x] + ticket.y;
  }
#pragma unroll
  for (int k = 0; k < PER_THREAD; k++) {
    if (first + k * at_once < points.count) records[(slots[k] << shift) + field] = numbers[k];
  }
}

#define SORT_POINTS(T)                                                                         \
  KERNEL spline_sort_points_##T(const __grid_constant__ Points points, u32 rank, u32 shift,    \
                                const u32* is_sorted, const u32* starts, const uint2* tickets, \
                                T* records) {                                                  \
    sort_points(points, rank, shift, is_sorted, starts, tickets, records);                     \
  }
SORT_POINTS(f32)
SORT_POINTS(f64)
