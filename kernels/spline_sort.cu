// Sorting a large batch of points by tile. `src/spline/evaluate/cuda/sort.rs` gives the method.
#include "async_copy.cuh"
#include "spline_point.cuh"

// The points, or numbers of answers, that one thread moves.
constexpr int MOVED = 8;
// So many lanes with their neighbour's tile are a crowd.
constexpr int CROWD = 8;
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
    int cell = cell_of(axes, axes.of[a], x);
    tile = tiling.descend(tile, a, cell);
    corner += cell * axes.of[a].stride;
  }
  u32 hash = tile * 0x9e3779b1u >> (32 - HASH_BITS);
  u32 tiles = !(atomicOr(&seen[hash / 32], 1u << hash % 32) >> hash % 32 & 1);
  u32 rows = lane_index() == __ffs(__match_any_sync(FULL_WARP, corner / 16)) - 1;
  Spread spread = {block_sum(tiles), block_sum(rows)};
  if (threadIdx.x == 0) spreads[blockIdx.x] = spread;
}

constexpr u32 NO_TILE = ~0u;

// Adds 1 to each lane's tile, and returns what it held. Lanes that crowd into one add together.
DEVICE u32 take_ticket(u32* counts, u32 tile) {
  if (__popc(__ballot_sync(FULL_WARP, tile == __shfl_xor_sync(FULL_WARP, tile, 1))) < CROWD) {
    return tile == NO_TILE ? 0 : atomicAdd(counts + tile, 1);
  }
  u32 peers = __match_any_sync(FULL_WARP, tile), leader = __ffs(peers) - 1, before = 0;
  if (tile != NO_TILE && lane_index() == leader)
    before = atomicAdd(counts + tile, u32(__popc(peers)));
  return __shfl_sync(FULL_WARP, before, leader) + __popc(peers & ((1u << lane_index()) - 1));
}

// As in `src/spline/evaluate/cuda/sort.rs`.
struct Sorting {
  // Each point's tile, which becomes its slot.
  u32* slots;
  // Each tile's count, which becomes its next free slot.
  u32* cursors;
  // The tile of each `1 << run_shift`th slot.
  u32* run_tiles;
  // A block keeps `held` counts in shared memory: one for each tile, or none.
  u32 held, rank, run_shift, padding;
};

// Notes each point's tile, and counts the points in each.
template <class T, int RANK = MOST_AXES>
DEVICE void count_points(const Axes& axes, const Tiling& tiling, const Points& points,
                         const Census& census, const Sorting& sorting) {
  if constexpr (RANK > 1) {
    if (axes.rank < RANK) return count_points<T, RANK - 1>(axes, tiling, points, census, sorting);
  }
  constexpr int AT_ONCE = RANK <= 3 ? 4 : 2;
  u32 *counts = dynamic_shared<u32>(), turn = AT_ONCE * blockDim.x;
  for (u32 tile = threadIdx.x; tile < sorting.held; tile += blockDim.x) counts[tile] = 0;
  __syncthreads();
  for (u32 first = blockIdx.x * turn; first < points.count; first += gridDim.x * turn) {
    T xs[AT_ONCE][RANK];
#pragma unroll
    for (int k = 0; k < AT_ONCE; k++) {
      u32 point = min(first + k * blockDim.x + threadIdx.x, points.count - 1);
#pragma unroll
      for (int a = 0; a < RANK; a++) xs[k][a] = __ldg(points.place<T>(a, point));
    }
#pragma unroll
    for (int k = 0; k < AT_ONCE; k++) {
      u32 point = first + k * blockDim.x + threadIdx.x, tile = 0;
      bool is_easy = true;
#pragma unroll
      for (int a = 0; a < RANK; a++) {
        is_easy &= (xs[k][a] >= tiling.easy[a][0]) & (xs[k][a] < tiling.easy[a][1]);
        tile = tiling.descend(tile, a, even_cell(axes.of[a], xs[k][a]));
      }
      if (!__all_sync(FULL_WARP, is_easy)) {
        Verdict verdict;
        tile = 0;
#pragma unroll
        for (int a = 0; a < RANK; a++) {
          f64 x = xs[k][a];
          verdict.admit(axes, a, x);
          tile = tiling.descend(tile, a, cell_of(axes, axes.of[a], x));
        }
        verdict.close(axes, census, point, point < points.count);
      }
      if (point < points.count) sorting.slots[point] = tile;
      if (point >= points.count) tile = NO_TILE;
      sorting.held ? take_ticket(counts, tile) : take_ticket(sorting.cursors, tile);
    }
  }
  __syncthreads();
  for (u32 tile = threadIdx.x; tile < sorting.held; tile += blockDim.x) {
    if (counts[tile]) atomicAdd(sorting.cursors + tile, counts[tile]);
  }
}

// A block's points on their way to their slots. It lines them up by tile in shared memory, so that
// each tile's take their slots with one atomic, and go out as one run.
struct Batch {
  const Sorting& sorting;
  u32 first, count;
  // Of a thread's points: where they are in the line, and their tiles, which become their slots.
  u32 places[MOVED], tiles[MOVED];

  DEVICE Batch(const Sorting& sorting, u32 all) : sorting(sorting) {
    first = blockIdx.x * MOVED * blockDim.x, count = min(all - first, MOVED * blockDim.x);
#pragma unroll
    for (int k = 0; k < MOVED; k++) {
      tiles[k] = own(k) < count ? sorting.slots[first + own(k)] : NO_TILE;
    }
  }

  static DEVICE u32 own(int k) { return k * blockDim.x + threadIdx.x; }
  // Shared memory has the slot of each place in the line, and then the counts or the points.
  static DEVICE u32* line() { return dynamic_shared<u32>(); }
  static DEVICE u32* room() { return line() + MOVED * blockDim.x; }

  // Turns each tile's count into the start of its run, and puts the run's first slot there.
  DEVICE void reserve_runs(u32* counts) const {
    u32 sum = 0, all;
    for (u32 tile = threadIdx.x; tile < sorting.held; tile += blockDim.x) sum += counts[tile];
    u32 start = block_exclusive_scan(sum, all);
    constexpr int AT_ONCE = 4;
    for (u32 next = threadIdx.x; next < sorting.held; next += AT_ONCE * blockDim.x) {
      u32 lengths[AT_ONCE], slots[AT_ONCE] = {};
#pragma unroll
      for (int k = 0; k < AT_ONCE; k++) {
        u32 tile = next + k * blockDim.x;
        lengths[k] = tile < sorting.held ? counts[tile] : 0;
        if (lengths[k]) slots[k] = atomicAdd(sorting.cursors + tile, lengths[k]);
      }
#pragma unroll
      for (int k = 0; k < AT_ONCE; k++) {
        if (lengths[k]) counts[next + k * blockDim.x] = start, line()[start] = slots[k];
        start += lengths[k];
      }
    }
  }

  DEVICE void settle(int k, u32 slot) {
    sorting.slots[first + own(k)] = slot;
    if (slot % (1 << sorting.run_shift) == 0)
      sorting.run_tiles[slot >> sorting.run_shift] = tiles[k];
  }

  DEVICE void line_up() {
    u32* counts = room();
    for (u32 tile = threadIdx.x; tile < sorting.held; tile += blockDim.x) counts[tile] = 0;
    __syncthreads();
#pragma unroll
    for (int k = 0; k < MOVED; k++) places[k] = take_ticket(counts, tiles[k]);
    __syncthreads();
    reserve_runs(counts);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < MOVED; k++) {
      if (own(k) >= count) continue;
      u32 start = counts[tiles[k]], slot = line()[start] + places[k];
      if (places[k]) line()[start + places[k]] = slot;
      places[k] += start;
      settle(k, slot);
    }
    __syncthreads();
  }

  // With more tiles than a block can count, hardly any two of its points share one.
  DEVICE void keep_order() {
#pragma unroll
    for (int k = 0; k < MOVED; k++) {
      u32 slot = line()[places[k] = own(k)] = take_ticket(sorting.cursors, tiles[k]);
      if (own(k) < count) settle(k, slot);
    }
  }

  // Neighbouring lanes write neighbouring numbers. `fields` in the host's file explains FIELDS.
  template <class T, int RANK = MOST_AXES>
  DEVICE void move(const Points& points, T* __restrict__ sorted) const {
    if constexpr (RANK > 1) {
      if (sorting.rank < RANK) return move<T, RANK - 1>(points, sorted);
    }
    constexpr int FIELDS = RANK == 3 && sizeof(T) == 8 ? 4 : RANK;
    T* numbers = reinterpret_cast<T*>(room());
#pragma unroll
    for (int k = 0; k < MOVED; k++) {
      if (own(k) >= count) continue;
#pragma unroll
      for (int a = 0; a < RANK; a++) {
        start_copy(numbers + places[k] * RANK + a, points.place<T>(a, first + own(k)));
      }
    }
    await_copies();
#pragma unroll 8
    for (u32 at = threadIdx.x; at < count * FIELDS; at += blockDim.x) {
      u32 place = at / FIELDS, field = at % FIELDS;
      sorted[line()[place] * FIELDS + field] =
          numbers[FIELDS == RANK ? at : place * RANK + min(field, RANK - 1u)];
    }
  }
};

template <class T>
DEVICE void move_points(const Points& points, const Sorting& sorting, T* sorted) {
  Batch batch(sorting, points.count);
  sorting.held ? batch.line_up() : batch.keep_order();
  batch.move(points, sorted);
}

// Puts answers of `length` numbers back in the order of their points.
template <class T>
DEVICE void restore_order(const T* __restrict__ answers, const u32* __restrict__ slots, u32 count,
                          u32 length, T* __restrict__ out) {
  u32 first = blockIdx.x * MOVED * blockDim.x + threadIdx.x, places[MOVED];
  T numbers[MOVED];
#pragma unroll
  for (int k = 0; k < MOVED; k++) {
    u32 at = min(first + k * blockDim.x, count - 1);
    places[k] = __ldcs(slots + at / length) * length + at % length;
  }
#pragma unroll
  for (int k = 0; k < MOVED; k++) numbers[k] = answers[places[k]];
#pragma unroll
  for (int k = 0; k < MOVED; k++) {
    if (first + k * blockDim.x < count) __stcs(out + first + k * blockDim.x, numbers[k]);
  }
}

#define SORTING(T)                                                                             \
  KERNEL __launch_bounds__(1024, 1) spline_count_points_##T(                                   \
      const __grid_constant__ Axes axes, const __grid_constant__ Tiling tiling,                \
      const __grid_constant__ Points points, Census census,                                    \
      const __grid_constant__ Sorting sorting) {                                               \
    count_points<T>(axes, tiling, points, census, sorting);                                    \
  }                                                                                            \
  KERNEL __launch_bounds__(1024) spline_move_points_##T(                                       \
      const __grid_constant__ Points points, const __grid_constant__ Sorting sorting, T* to) { \
    move_points(points, sorting, to);                                                          \
  }                                                                                            \
  KERNEL __launch_bounds__(1024) spline_restore_order_##T(const T* answers, const u32* slots,  \
                                                          u32 count, u32 length, T* out) {     \
    restore_order(answers, slots, count, length, out);                                         \
  }
SORTING(f32)
SORTING(f64)
