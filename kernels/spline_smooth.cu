// The normal equations of a smoothing least-squares fit. `src/spline/smooth/mod.rs` gives the
// method, and explains the structs.
#include "spline_axis.cuh"

constexpr int RANK = 3;
constexpr int WIDTH = 4;
constexpr int BAND = 2 * WIDTH - 1;
constexpr int MOST_THREADS = 256;

enum Fault { BAD_POINT, BAD_WEIGHT, BAD_VALUE };

struct Faults {
  Tally beyond, invalid;
};

struct Sample {
  f64 basis[RANK][WIDTH], weight;
};

struct Products {
  f64 of_order[BAND][3];
};

struct Side {
  i32 length, degree, first_products, padding;

  DEVICE int cells() const { return length - degree; }
  DEVICE int first_cell(int i) const { return max(i - degree, 0); }
  DEVICE int last_cell(int i) const { return min(i, cells() - 1); }
  DEVICE int neighbours(int i) const { return last_cell(i) - first_cell(i) + degree + 1; }
  DEVICE i64 neighbours_before(int i) const {
    auto triangle = [](int n) { return n > 0 ? n * (n + 1) / 2 : 0; };
    return i64(i) * (2 * degree + 1) - triangle(degree) + triangle(degree - i) -
           triangle(i - cells());
  }
};

struct Mesh {
  Side sides[RANK];
  f64 smoothing;
  u64 components;
};

KERNEL spline_locate_samples(const __grid_constant__ Axes axes,
                             const __grid_constant__ Points points, const f64* weights,
                             const f64* values, u64 components, u64* cells, Faults* faults) {
  u32 i = min(thread_index(), u64(points.count - 1));
  int beyond = -1, invalid = -1;
  u64 cell = 0;
  for (u64 c = 0; c < components; c++) {
    if (!isfinite(values[i * components + c])) invalid = BAD_VALUE;
  }
  if (weights && !(weights[i] >= 0 && isfinite(weights[i]))) invalid = BAD_WEIGHT;
  for (int a = 0; a < axes.rank; a++) {
    const Axis& axis = axes.of[a];
    f64 x = points.coordinate(a, i);
    Standing standing = bring_inside(axis, REFUSE, x);
    if (standing == UNDEFINED) invalid = BAD_POINT;
    if (standing == BEYOND && beyond < 0) beyond = a;
    cell = cell * (axis.coefficients - axis.degree) + find_cell(axes, axis, x);
  }
  bool exists = thread_index() < points.count;
  count_outside(&faults->beyond, i, exists ? beyond : -1);
  count_outside(&faults->invalid, i, exists ? invalid : -1);
  if (exists) cells[i] = cell;
}

// Thread i writes the ith sample in the order of the cells, and where cell i's samples start.
KERNEL spline_tabulate_samples(const __grid_constant__ Axes axes,
                               const __grid_constant__ Points points, const f64* weights,
                               const u64* cells, const u32* order, u64 cell_count, Sample* samples,
                               u32* starts) {
  u64 i = thread_index();
  if (i <= cell_count) {
    u32 start = 0;
    for (u32 end = points.count; start < end;) {
      u32 middle = start + (end - start) / 2;
      if (cells[middle] < i) {
        start = middle + 1;
      } else {
        end = middle;
      }
    }
    starts[i] = start;
  }
  if (i >= points.count) return;
  Sample sample = {{{1}, {1}, {1}}, weights ? weights[order[i]] : 1};
  for (int a = 0; a < axes.rank; a++) {
    const Axis& axis = axes.of[a];
    f64 x = points.coordinate(a, order[i]);
    basis<WIDTH - 1>(knots_around(axes, axis, find_cell(axes, axis, x), x), axis.degree, 0,
                     sample.basis[RANK - axes.rank + a]);
  }
  samples[i] = sample;
}

KERNEL spline_integrate_products(const __grid_constant__ Axes axes, u32 a, Side side, Gauss gauss,
                                 Products* products) {
  if (thread_index() >= side.length) return;
  int i = thread_index();
  Products sums = {};
  for (int cell = side.first_cell(i); cell <= side.last_cell(i); cell++) {
    const f64* ends = knots_around(axes, axes.of[a], cell, 0).knots;
    for (int q = 0; q < 4; q++) {
      f64 length = ends[1] - ends[0], weights[WIDTH];
      StoredKnots at = {ends, ends[0] + gauss.abscissae[q] * length};
      for (int order = 0; order < 3; order++) {
        basis<WIDTH - 1>(at, side.degree, order, weights);
        for (int j = 0; j <= side.degree; j++) {
          sums.of_order[cell + j - i + WIDTH - 1][order] +=
              length * gauss.shares[q] * (weights[i - cell] * weights[j]);
        }
      }
    }
  }
  products[side.first_products + i] = sums;
}

// One row of the matrix, whose columns are a box of coefficients around the row's own.
struct MatrixRow {
  const Side* sides;
  int at[RANK], first[RANK], count[RANK];

  DEVICE MatrixRow(const Mesh& mesh, u32 row) : sides(mesh.sides) {
    for (int a = RANK - 1; a >= 0; row /= sides[a--].length) {
      at[a] = row % sides[a].length;
      first[a] = sides[a].first_cell(at[a]), count[a] = sides[a].neighbours(at[a]);
    }
  }

  DEVICE int length() const { return count[0] * count[1] * count[2]; }

  DEVICE i64 start() const {
    i64 start = 0, before = 1;
    for (int a = 0; a < RANK; before *= count[a++]) {
      start = start * sides[a].neighbours_before(sides[a].length) +
              before * sides[a].neighbours_before(at[a]);
    }
    return start;
  }

  // Shows `visit` each cell that the row's B-spline covers, and the range of its samples.
  template <class Visit>
  DEVICE void for_each_cell(const u32* starts, Visit visit) const {
    for (int x = first[0]; x <= sides[0].last_cell(at[0]); x++) {
      for (int y = first[1]; y <= sides[1].last_cell(at[1]); y++) {
        for (int z = first[2]; z <= sides[2].last_cell(at[2]); z++) {
          const u32* range = starts + (x * sides[1].cells() + y) * sides[2].cells() + z;
          if (range[0] < range[1]) visit(x, y, z, range[0], range[1]);
        }
      }
    }
  }
};

// A block for each row. `lanes` threads share each of a cell's coefficients, and split its samples.
KERNEL __launch_bounds__(MOST_THREADS)
    spline_normal_matrix(const __grid_constant__ Mesh mesh, u32 first_row, u32 lanes,
                         const Sample* __restrict__ samples, const u32* __restrict__ starts,
                         const Products* __restrict__ products, i32* indptr, i32* indices,
                         f64* data) {
  __shared__ f64 entries[BAND * BAND * BAND];
  const MatrixRow row(mesh, first_row + blockIdx.x);
  const Side* sides = mesh.sides;
  i64 start = row.start();
  if (threadIdx.x == 0) indptr[first_row + blockIdx.x + 1] = start + row.length();
  for (int e = threadIdx.x; e < row.length(); e += blockDim.x) {
    int to[RANK] = {e / row.count[2] / row.count[1], e / row.count[2] % row.count[1],
                    e % row.count[2]};
    // The terms of the penalty so far, by how many derivatives they have taken.
    f64 none = 1, one = 0, two = 0;
    int column = 0;
    for (int a = 0; a < RANK; a++) {
      column = column * sides[a].length + row.first[a] + to[a];
      if (sides[a].first_products < 0) continue;
      const f64* g = products[sides[a].first_products + row.at[a]]
                         .of_order[row.first[a] + to[a] - row.at[a] + WIDTH - 1];
      two = two * g[0] + 2 * one * g[1] + none * g[2];
      one = one * g[0] + none * g[1];
      none *= g[0];
    }
    entries[e] = mesh.smoothing * two;
    indices[start + e] = column;
  }
  int own = threadIdx.x / lanes, lane = threadIdx.x % lanes;
  int w = own % (sides[2].degree + 1), rest = own / (sides[2].degree + 1);
  int v = rest % (sides[1].degree + 1), u = rest / (sides[1].degree + 1);
  bool exists = u <= sides[0].degree;
  row.for_each_cell(starts, [&](int x, int y, int z, u32 from, u32 to) {
    f64 sum = 0;
    for (u32 s = from + lane; exists && s < to; s += lanes) {
      auto& b = samples[s].basis;
      sum += samples[s].weight * (b[0][row.at[0] - x] * b[0][u]) * (b[1][row.at[1] - y] * b[1][v]) *
             (b[2][row.at[2] - z] * b[2][w]);
    }
    for (int step = 1; step < lanes; step *= 2) sum += __shfl_xor_sync(FULL_WARP, sum, step);
    int e = ((x + u - row.first[0]) * row.count[1] + y + v - row.first[1]) * row.count[2] + z + w -
            row.first[2];
    __syncthreads();
    if (exists && lane == 0) entries[e] += sum;
  });
  __syncthreads();
  for (int e = threadIdx.x; e < row.length(); e += blockDim.x) data[start + e] = entries[e];
}

// A warp for each row and component.
KERNEL spline_normal_sides(const __grid_constant__ Mesh mesh, u32 first_row,
                           const Sample* __restrict__ samples, const u32* __restrict__ starts,
                           const u32* __restrict__ order, const f64* __restrict__ values,
                           f64* sides) {
  const MatrixRow row(mesh, first_row + blockIdx.x);
  f64 sum = 0;
  row.for_each_cell(starts, [&](int x, int y, int z, u32 from, u32 to) {
    for (u32 s = from + lane_index(); s < to; s += WARP) {
      auto& b = samples[s].basis;
      sum += samples[s].weight * b[0][row.at[0] - x] * b[1][row.at[1] - y] * b[2][row.at[2] - z] *
             values[order[s] * mesh.components + blockIdx.y];
    }
  });
  sum = warp_sum(sum);
  if (threadIdx.x == 0) sides[(first_row + blockIdx.x) * mesh.components + blockIdx.y] = sum;
}
