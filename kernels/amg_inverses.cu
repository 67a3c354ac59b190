// Sparse approximate inverse factors, and the dense inverse of the coarsest level.
#include "amg.cuh"

// As in `src/amg/cuda/inverses.rs`. Rows of the result start `MOST + 1` apart.
struct Factoring {
  CsrView<f32> a;
  u32* lengths;
  u32* columns;
  f32* values;
  f32 threshold;
  u32 longest_plain, transposed, padding;

  DEVICE bool is_plain(u32 i) const { return a.starts[i + 1] - a.starts[i] <= longest_plain; }
};

// Puts the earlier columns with the largest entries in `chosen`, and tells how many there are.
template <int MOST>
DEVICE u32 choose_columns(const Factoring& f, u32 i, u32* chosen) {
  f32 sizes[MOST];
  u32 count = 0, end = f.is_plain(i) ? f.a.starts[i + 1] : 0;
  for (u32 at = f.a.starts[i]; at < end && f.a.columns[at] < i; at++) {
    f32 size = fabsf(f.a.values[at]);
    if (size <= (count == MOST ? sizes[MOST - 1] : f.threshold)) continue;
    if (!f.is_plain(f.a.columns[at])) continue;
    u32 place = count < MOST ? count++ : MOST - 1;
    for (; place > 0 && sizes[place - 1] < size; place--) {
      sizes[place] = sizes[place - 1];
      chosen[place] = chosen[place - 1];
    }
    sizes[place] = size;
    chosen[place] = f.a.columns[at];
  }
  return count;
}

// Solves the local system for its last unit vector. A poor pivot leaves the row to Jacobi.
template <int MOST>
DEVICE void factor_row(const Factoring& f) {
  u64 i = thread_index();
  if (i == 0) f.lengths[f.a.rows] = 0;
  if (i >= f.a.rows) return;
  u32 chosen[MOST + 1], last = choose_columns<MOST>(f, u32(i), chosen);
  chosen[last] = u32(i);
  f64 local[MOST + 1][MOST + 1], solution[MOST + 1];
  for (u32 j = 0; j <= last; j++)
    for (u32 k = 0; k <= last; k++)
      (f.transposed ? local[k][j] : local[j][k]) = entry_of(f.a, chosen[j], chosen[k]);
  for (u32 k = 0; k <= last; k++) {
    if (!(local[k][k] > LEAST_FACTOR_PIVOT)) {
      last = 0, chosen[0] = u32(i), local[0][0] = 1;
      break;
    }
    for (u32 below = k + 1; below <= last; below++) {
      f64 ratio = local[below][k] / local[k][k];
      for (u32 j = k + 1; j <= last; j++) local[below][j] -= ratio * local[k][j];
    }
  }
  solution[last] = 1 / sqrt(local[last][last]);
  for (u32 k = last; k-- > 0;) {
    f64 sum = 0;
    for (u32 j = k + 1; j <= last; j++) sum += local[k][j] * solution[j];
    solution[k] = -sum / local[k][k];
  }
  f.lengths[i] = last + 1;
  for (u32 k = 0; k <= last; k++) {
    f.columns[i * (MOST + 1) + k] = chosen[k];
    f.values[i * (MOST + 1) + k] = f32(solution[k]);
  }
}

KERNEL amg_factor_3(const Factoring f) { factor_row<3>(f); }
// A larger one would outgrow the default stack, and the driver would take memory for every thread.
KERNEL amg_factor_9(const Factoring f) { factor_row<9>(f); }

// Gauss-Jordan elimination by tiles, without exchanges. A block has one tile: each lane a column,
// and each warp every eighth row.
constexpr int TILE = WARP, TILE_WARPS = THREADS / WARP, OWN = TILE / TILE_WARPS;

// As in `src/amg/cuda/inverses.rs`.
struct Inversion {
  const f64* mass;
  const f64* scale;
  // The inverse of each step's pivot tile.
  f64* pivots;
  u32* failed;
  u32 rows, stride, symmetric, padding;
};

DEVICE u32 own_row(int k) { return warp_index() + k * TILE_WARPS; }

// `dense` starts as zeros. Rows past the matrix's stay so, and count as null.
KERNEL amg_spread_dense(CsrView<f64> a, const f64* scale, u32 stride, f64* dense) {
  Team team(a.rows, 5);
  team.for_each(a.starts, team.has_row, [&](u32 at) {
    u32 j = a.columns[at];
    dense[team.row * stride + j] = scale[team.row] * scale[j] * a.values[at];
  });
}

DEVICE void invert_pivot_tile(const Inversion& v, u32 step, f64 (&own)[OWN]) {
  __shared__ f64 pivot_rows[2][TILE];
  u32 i = step * TILE + lane_index();
  f64 own_floor = i < v.rows ? NULL_PIVOT * (v.mass[i] * v.scale[i] * v.scale[i]) : 0;
#pragma unroll
  for (int part = 0; part < OWN; part++) {
    for (int warp = 0; warp < TILE_WARPS; warp++) {
      int k = part * TILE_WARPS + warp;
      if (warp_index() == warp) {
        f64 pivot = __shfl_sync(FULL_WARP, own[part], k);
        bool negative = pivot < NEGATIVE_PIVOT;
        if (negative && v.symmetric) *v.failed = 1;
        if (pivot <= __shfl_sync(FULL_WARP, own_floor, k) && !negative) pivot = 1;
        own[part] = (lane_index() == k ? 1 : own[part]) / pivot;
        pivot_rows[k % 2][lane_index()] = own[part];
      }
      __syncthreads();
      f64 pivot_value = pivot_rows[k % 2][lane_index()];
#pragma unroll
      for (int q = 0; q < OWN; q++) {
        f64 ratio = __shfl_sync(FULL_WARP, own[q], k);
        if (own_row(q) != k) own[q] = (lane_index() == k ? 0 : own[q]) - ratio * pivot_value;
      }
    }
  }
  for (int q = 0; q < OWN; q++) v.pivots[(step * TILE + own_row(q)) * TILE + lane_index()] = own[q];
}

KERNEL __launch_bounds__(THREADS) amg_first_pivot(const Inversion v, const f64* dense) {
  f64 own[OWN];
  for (int q = 0; q < OWN; q++) own[q] = dense[own_row(q) * v.stride + lane_index()];
  invert_pivot_tile(v, 0, own);
}

DEVICE void multiply_tiles(const f64 (*left)[TILE], const f64 (*right)[TILE], f64 (&own)[OWN]) {
#pragma unroll
  for (int q = 0; q < OWN; q++) own[q] = 0;
#pragma unroll 4
  for (int k = 0; k < TILE; k += 2) {
    f64 upper = right[k][lane_index()], lower = right[k + 1][lane_index()];
#pragma unroll
    for (int q = 0; q < OWN; q++) {
      double2 pair = *reinterpret_cast<const double2*>(&left[own_row(q)][k]);
      own[q] = own[q] + pair.x * upper + pair.y * lower;
    }
  }
}

// The first block has the next pivot tile, and goes on to invert it.
KERNEL __launch_bounds__(THREADS)
    amg_eliminate(const Inversion v, u32 step, const f64* before, f64* after) {
  __shared__ __align__(16) f64 pivot[TILE][TILE], left[TILE][TILE], right[TILE][TILE];
  await_previous_kernel();
  u32 tiles = v.stride / TILE, lane = lane_index();
  u32 down = (blockIdx.y + step + 1) % tiles, across = (blockIdx.x + step + 1) % tiles;
  auto at = [&](u32 tile_row, u32 tile_column, int q) {
    return (tile_row * TILE + own_row(q)) * v.stride + tile_column * TILE + lane;
  };
  f64 old[OWN], own[OWN];
#pragma unroll
  for (int q = 0; q < OWN; q++) {
    u32 r = own_row(q);
    pivot[r][lane] = v.pivots[(step * TILE + r) * TILE + lane];
    left[r][lane] = before[at(down, step, q)];
    right[r][lane] = across == step ? f64(r == lane) : before[at(step, across, q)];
    old[q] = across == step ? 0 : before[at(down, across, q)];
  }
  __syncthreads();
  multiply_tiles(pivot, right, own);
  if (down != step) {
    __syncthreads();
    for (int q = 0; q < OWN; q++) right[own_row(q)][lane] = own[q];
    __syncthreads();
    multiply_tiles(left, right, own);
    for (int q = 0; q < OWN; q++) own[q] = old[q] - own[q];
  }
  for (int q = 0; q < OWN; q++) {
    after[at(down, across, q)] = own[q];
    if (step + 1 == tiles && !(fabs(own[q]) <= GREATEST_INVERSE)) *v.failed = 1;
  }
  if (step + 1 < tiles && blockIdx.x == 0 && blockIdx.y == 0) invert_pivot_tile(v, step + 1, own);
}

// A block has one row, and reads the interleaved vectors from end to end.
KERNEL amg_dense_product(const f64* a, u32 rows, u32 stride, u32 width_log2, const f32* x, f32* y) {
  __shared__ f64 of_warp[TILE_WARPS][WARP];
  await_previous_kernel();
  u32 width = 1u << width_log2;
  f64 sum = 0;
#pragma unroll 8
  for (u32 at = threadIdx.x; at < rows * width; at += blockDim.x)
    sum += a[blockIdx.x * stride + (at >> width_log2)] * x[at];
  for (u32 step = WARP / 2; step >= width; step /= 2) sum += __shfl_xor_sync(FULL_WARP, sum, step);
  of_warp[warp_index()][lane_index()] = sum;
  __syncthreads();
  if (threadIdx.x >= width) return;
  for (u32 warp = 1; warp < blockDim.x / WARP; warp++) sum += of_warp[warp][threadIdx.x];
  y[blockIdx.x * width + threadIdx.x] = f32(sum);
}
