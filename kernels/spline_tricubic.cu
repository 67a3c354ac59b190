// Tricubics at sorted points, up to their second derivatives. A block holds one tile's coefficients
// in shared memory, and a thread takes a point.
//
// A plane of the tile is laid out in 4 x 4 squares, so any point's 4 x 4 patch has one number in
// each of 16 banks. Each lane of a half-warp goes round its patch from a bank of its own, so no two
// conflict wherever their points are. `paired_sum` makes the bits independent of where it starts.
#include "async_copy.cuh"
#include "spline_point.cuh"

constexpr int SIDE = 16;
constexpr int PLANE = SIDE * SIDE;
constexpr int THREADS = PLANE;
constexpr u8 UNWANTED = 255;

struct TileWork {
  Tiling tiling;
  // Where each tile's points start, and the tile of each `1 << run_shift`th point.
  const u32 *bounds, *run_tiles;
  u32 tiles, run_shift, components, answer_length;
  // The place in the answer of the derivative of orders x, y and z, at 9 x + 3 y + z.
  u8 places[32];
};

// Each component's planes follow each other. What lies past the table's edge is never read.
template <class T>
DEVICE void fetch_tile(const Axes& axes, const T* from, const int (&origin)[3], int planes,
                       u32 components, T* tile) {
  int t = threadIdx.x, y = origin[1] + t / 64 * 4 + t / 4 % 4,
      z = origin[2] + t / 16 % 4 * 4 + t % 4;
  if (y >= axes.of[1].coefficients || z >= axes.of[2].coefficients) return;
  from += origin[0] * axes.of[0].stride + y * axes.of[1].stride + z * axes.of[2].stride;
  int present = min(planes, axes.of[0].coefficients - origin[0]);
#pragma unroll 1
  for (u32 c = 0; c < components; c++) {
    const T* source = from + c;
    T* target = tile + c * planes * PLANE + t;
#pragma unroll 4
    for (int x = 0; x < present; x++, source += axes.of[0].stride)
      start_copy(target + x * PLANE, source);
  }
}

template <class T>
DEVICE Row<T, 4> rotated(Row<T, 4> row, int by) {
  if (by & 1) row = {row.at[1], row.at[2], row.at[3], row.at[0]};
  if (by & 2) row = {row.at[2], row.at[3], row.at[0], row.at[1]};
  return row;
}

// One point's weights for each axis and order, and at which bytes of the tile their coefficients
// are.
template <class T, int ORDERS>
struct Stencil {
  Row<T, 4> weights[3][ORDERS];
  int rows[4], columns[4];
  bool has_value;

  DEVICE Stencil(const Axes& axes, const int (&origin)[3], const f64 (&xs)[3]) {
    Verdict verdict;
    int cells[3];
#pragma unroll
    for (int a = 0; a < 3; a++) {
      f64 x = xs[a];
      bool flat = verdict.admit(axes, a, x);
      auto weigh = [&](const auto& knots) {
#pragma unroll
        for (int order = 0; order < ORDERS; order++) {
          weights[a][order] = order && flat ? Row<T, 4>{} : weights_of<4, T>(knots, order);
        }
      };
      cells[a] = with_knots<T, 4>(axes, axes.of[a], x, false, weigh) - origin[a];
    }
    has_value = verdict.has_value(axes);
    int row_turn = lane_index() / 4 - cells[1], column_turn = lane_index() - cells[2];
#pragma unroll
    for (int order = 0; order < ORDERS; order++) {
      weights[1][order] = rotated(weights[1][order], row_turn);
      weights[2][order] = rotated(weights[2][order], column_turn);
    }
#pragma unroll
    for (int step = 0; step < 4; step++) {
      u32 y = cells[1] + ((row_turn + step) & 3), z = cells[2] + ((column_turn + step) & 3);
      rows[step] = (cells[0] * PLANE + y / 4 * 64 + y % 4 * 4) * sizeof(T);
      columns[step] = (z / 4 * 16 + z % 4) * sizeof(T);
    }
  }

  // Writes one component's derivatives, which share their partial sums.
  DEVICE void contract(const TileWork& work, u32 wanted, const T* tile, T* answer) const {
#pragma unroll
    for (int x = 0; x < ORDERS; x++) {
      if (ORDERS > 1 && !(wanted >> 9 * x & 0777)) continue;
      T lines[ORDERS][4];
#pragma unroll
      for (int k = 0; k < 4; k++) {
        T sums[4];
#pragma unroll
        for (int j = 0; j < 4; j++) {
          auto from =
              reinterpret_cast<const T*>(reinterpret_cast<const u8*>(tile) + rows[j] + columns[k]);
          sums[j] = chained_sum<4>(weights[0][x], [&](int i) { return from[i * PLANE]; });
        }
#pragma unroll
        for (int y = 0; x + y < ORDERS; y++) {
          lines[y][k] = paired_sum(weights[1][y], [&](int j) { return sums[j]; });
        }
      }
#pragma unroll
      for (int y = 0; x + y < ORDERS; y++) {
#pragma unroll
        for (int z = 0; x + y + z < ORDERS; z++) {
          u32 place = ORDERS > 1 ? work.places[9 * x + 3 * y + z] : 0;
          T sum = paired_sum(weights[2][z], [&](int k) { return lines[y][k]; });
          if (place != UNWANTED)
            answer[place * work.components] = has_value ? sum : not_a_number<T>();
        }
      }
    }
  }
};

// The first blocks each take the first run of one tile's points. Each of the others takes a run of
// the whole batch, as far as it lies in the tile where it starts, and past that tile's first run.
template <int ORDERS, class T>
DEVICE void evaluate_tile(const Axes& axes, const T* __restrict__ coefficients,
                          const Points& points, const TileWork& work, T* __restrict__ out) {
  const Tiling& tiling = work.tiling;
  bool is_first = blockIdx.x < work.tiles;
  u32 run = 1 << work.run_shift, later = blockIdx.x - work.tiles;
  u32 number = is_first ? blockIdx.x : work.run_tiles[later];
  u32 start = work.bounds[number];
  u32 end = min(work.bounds[number + 1], (is_first ? start : later * run) + run);
  if (!is_first) start = max(start + run, later * run);
  if (start >= end) return;

  int origin[3], planes = tiling.sides[0] + 3;
#pragma unroll
  for (int a = 2; a >= 0; a--) {
    origin[a] = number % tiling.tiles[a] * tiling.sides[a];
    number /= tiling.tiles[a];
  }
  T* tile = dynamic_shared<T>();
  fetch_tile(axes, coefficients, origin, planes, work.components, tile);
  u32 length = work.answer_length, lane = lane_index(), wanted = 0;
  // A warp gathers its answers, to write them as one run.
  T* answers = tile + work.components * planes * PLANE + warp_index() * WARP * length;
  if (ORDERS > 1) wanted = __ballot_sync(FULL_WARP, lane < 27 && work.places[lane] != UNWANTED);
  f64 xs[3];
  auto read = [&](u32 first) {
#pragma unroll
    for (int a = 0; a < 3; a++) xs[a] = points.coordinate(a, min(first + lane, end - 1));
  };
  u32 first = start + warp_index() * WARP;
  read(first);
  await_copies();
  for (; first < end; first += THREADS) {
    Stencil<T, ORDERS> stencil(axes, origin, xs);
    read(first + THREADS);
    if (ORDERS == 1 && length == 1) {
      T value;
      stencil.contract(work, wanted, tile, &value);
      if (first + lane < end) out[first + lane] = value;
      continue;
    }
#pragma unroll 1
    for (u32 c = 0; c < work.components; c++) {
      stencil.contract(work, wanted, tile + c * planes * PLANE, answers + lane * length + c);
    }
    __syncwarp();
    u32 count = min(WARP, end - first) * length;
#pragma unroll 1
    for (u32 at = lane; at < count; at += WARP) out[first * length + at] = answers[at];
    __syncwarp();
  }
}

#define TRICUBIC(T, name, orders, blocks)                                                     \
  KERNEL __launch_bounds__(THREADS, blocks) spline_tricubic_##name##_##T(                     \
      const __grid_constant__ Axes axes, const T* coefficients,                               \
      const __grid_constant__ Points points, const __grid_constant__ TileWork work, T* out) { \
    evaluate_tile<orders>(axes, coefficients, points, work, out);                             \
  }
TRICUBIC(f32, values, 1, 4)
TRICUBIC(f64, values, 1, 3)
TRICUBIC(f32, derivatives, 3, 2)
TRICUBIC(f64, derivatives, 3, 2)
