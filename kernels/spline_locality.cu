// Two ways to fetch fewer bytes for each point of a large batch. Neither changes a result's bits.
// `src/spline/evaluate/cuda/sort.rs` and `stack.rs` give the methods.
#include "spline_point.cuh"

template <int WIDTH, class T>
DEVICE void stack(const T* coefficients, u64 count, u64 row_length, T* stacked) {
  u64 at = thread_index();
  Row<T, WIDTH> row;
#pragma unroll
  for (int j = 0; j < WIDTH; j++) {
    row.at[j] = at + j * row_length < count ? coefficients[at + j * row_length] : 0;
  }
  if (at < count) reinterpret_cast<Row<T, WIDTH>*>(stacked)[at] = row;
}

constexpr int SAMPLE = 1024;
constexpr int HASH_BITS = 15;

// How many different tiles a block's points fall in, and how many rows of memory its warps' do.
struct Spread {
  u32 tiles, rows;
};

// Each block looks at a run of points.
KERNEL __launch_bounds__(SAMPLE)
    spline_sample_order(const __grid_constant__ Axes axes, const __grid_constant__ Tiling tiling,
                        const __grid_constant__ Points points, Spread* spreads) {
  __shared__ u32 seen[(1 << HASH_BITS) / 32];
  seen[threadIdx.x] = 0;
  __syncthreads();
  u32 point = min(points.count / gridDim.x * blockIdx.x + threadIdx.x, points.count - 1), tile = 0;
  u64 corner = 0;
  for (int a = 0; a < axes.rank; a++) {
    f64 x = points.coordinate(a, point);
    bring_inside(axes.of[a], axes.outside, x);
    tile = tiling.descend(tile, axes, a, x);
    corner += find_cell(axes, axes.of[a], x) * axes.of[a].stride;
  }
  u32 hash = tile * 0x9e3779b1u >> (32 - HASH_BITS);
  u32 tiles = !(atomicOr(&seen[hash / 32], 1u << hash % 32) >> hash % 32 & 1);
  u32 rows = lane_index() == __ffs(__match_any_sync(FULL_WARP, corner / 16)) - 1;
  Spread spread = {block_sum(tiles), block_sum(rows)};
  if (threadIdx.x == 0) spreads[blockIdx.x] = spread;
}

constexpr u32 NO_BIN = ~0u;

// Adds 1 to each lane's bin, and returns what it held. Lanes that crowd into one bin add together.
DEVICE u32 take_ticket(u32* bins, u32 bin) {
  if (!__any_sync(FULL_WARP, bin == __shfl_xor_sync(FULL_WARP, bin, 1))) {
    return bin == NO_BIN ? 0 : atomicAdd(bins + bin, 1);
  }
  u32 peers = __match_any_sync(FULL_WARP, bin), leader = __ffs(peers) - 1, before = 0;
  if (bin != NO_BIN && lane_index() == leader) before = atomicAdd(bins + bin, u32(__popc(peers)));
  return __shfl_sync(FULL_WARP, before, leader) + __popc(peers & ((1u << lane_index()) - 1));
}

constexpr int COUNTED = 4;

// Notes the bins of the points that a block takes in one turn, and counts the points in each.
DEVICE void count_turn(const Axes& axes, const Tiling& tiling, const Points& points,
                       const Census& census, u32 first, u32* counts, u32* bins) {
  u32 tiles[COUNTED] = {};
  Verdict verdicts[COUNTED];
  auto read = [&](int axis, int k) {
    return points.coordinate(axis, min(first + k * blockDim.x, points.count - 1));
  };
  for (int a = 0; a < axes.rank; a++) {
    f64 xs[COUNTED];
#pragma unroll
    for (int k = 0; k < COUNTED; k++) xs[k] = read(a, k);
#pragma unroll
    for (int k = 0; k < COUNTED; k++) {
      verdicts[k].admit(axes, a, xs[k]);
      tiles[k] = tiling.descend(tiles[k], axes, a, xs[k]);
    }
  }
  // A turn's runs of 32 points are spread over a tile's bins.
  u32 replica = (first / (COUNTED * blockDim.x) * WARP + warp_index()) % tiling.bins_a_tile;
#pragma unroll
  for (int k = 0; k < COUNTED; k++) {
    u32 point = first + k * blockDim.x;
    verdicts[k].close(axes, census, point, point < points.count);
    u32 bin = point < points.count ? tiles[k] * tiling.bins_a_tile + replica : NO_BIN;
    if (bin != NO_BIN) bins[point] = bin;
    take_ticket(counts, bin);
  }
}

// With `held` bins in shared memory, a block counts there first, and spares the L2 cache.
KERNEL __launch_bounds__(1024)
    spline_count_bins(const __grid_constant__ Axes axes, const __grid_constant__ Tiling tiling,
                      const __grid_constant__ Points points, Census census, u32* counts, u32 held,
                      u32* bins) {
  u32 *own = dynamic_shared<u32>(), turn = COUNTED * blockDim.x;
  for (u32 bin = threadIdx.x; bin < held; bin += blockDim.x) own[bin] = 0;
  __syncthreads();
  for (u32 first = blockIdx.x * turn; first < points.count; first += gridDim.x * turn) {
    auto count_in = [&](u32* where) {
      count_turn(axes, tiling, points, census, first + threadIdx.x, where, bins);
    };
    held ? count_in(own) : count_in(counts);
  }
  __syncthreads();
  for (u32 bin = threadIdx.x; bin < held; bin += blockDim.x) {
    if (own[bin]) atomicAdd(counts + bin, own[bin]);
  }
}

struct Sorting {
  // Each point's bin, which becomes its slot.
  u32* slots;
  u32* cursors;
  // The bin of each `1 << run_shift`th slot.
  u32* run_bins;
  u32 rank, fields, run_shift, padding;
};

// A warp moves 32 points, and neighbouring lanes write neighbouring numbers.
template <class T, int FIELDS>
DEVICE void move_points(const Points& points, const Sorting& sorting, T* __restrict__ sorted) {
  u32 own = thread_index(), first = own - lane_index();
  u32 bin = own < points.count ? sorting.slots[own] : NO_BIN;
  T numbers[FIELDS];
#pragma unroll
  for (int k = 0; k < FIELDS; k++) {
    u32 at = k * WARP + lane_index(), point = min(first + at / FIELDS, points.count - 1);
    const T* column = static_cast<const T*>(points.columns[min(at % FIELDS, sorting.rank - 1)]);
    numbers[k] = __ldcs(column + u64(point) * points.stride);
  }
  u32 slot = take_ticket(sorting.cursors, bin);
  if (bin != NO_BIN) {
    sorting.slots[own] = slot;
    if (slot % (1 << sorting.run_shift) == 0) sorting.run_bins[slot >> sorting.run_shift] = bin;
  }
#pragma unroll
  for (int k = 0; k < FIELDS; k++) {
    u32 at = k * WARP + lane_index(), to = __shfl_sync(FULL_WARP, slot, at / FIELDS);
    if (first + at / FIELDS < points.count) sorted[to * FIELDS + at % FIELDS] = numbers[k];
  }
}

template <class T, int FIELDS = MOST_AXES>
DEVICE void sort_points(const Points& points, const Sorting& sorting, T* sorted) {
  if (sorting.fields == FIELDS) return move_points<T, FIELDS>(points, sorting, sorted);
  if constexpr (FIELDS > 1) sort_points<T, FIELDS - 1>(points, sorting, sorted);
}

constexpr int RESTORED = 4;

// Puts answers of `length` numbers back in the order of their points.
template <class T>
DEVICE void restore_order(const T* __restrict__ answers, const u32* __restrict__ slots, u32 count,
                          u32 length, T* __restrict__ out) {
  u32 first = blockIdx.x * RESTORED * blockDim.x + threadIdx.x;
  T numbers[RESTORED];
#pragma unroll
  for (int k = 0; k < RESTORED; k++) {
    u32 at = min(first + k * blockDim.x, count - 1);
    numbers[k] = answers[__ldcs(slots + at / length) * length + at % length];
  }
#pragma unroll
  for (int k = 0; k < RESTORED; k++) {
    if (first + k * blockDim.x < count) __stcs(out + first + k * blockDim.x, numbers[k]);
  }
}

#define LOCALITY(T)                                                                              \
  KERNEL spline_stack_##T(const T* table, u64 count, u64 row_length, u32 width, T* stacked) {    \
    width == 2 ? stack<2>(table, count, row_length, stacked)                                     \
               : stack<4>(table, count, row_length, stacked);                                    \
  }                                                                                              \
  KERNEL spline_sort_points_##T(const __grid_constant__ Points points, Sorting sorting, T* to) { \
    sort_points(points, sorting, to);                                                            \
  }                                                                                              \
  KERNEL spline_restore_order_##T(const T* answers, const u32* slots, u32 count, u32 length,     \
                                  T* out) {                                                      \
    restore_order(answers, slots, count, length, out);                                           \
  }
LOCALITY(f32)
LOCALITY(f64)
