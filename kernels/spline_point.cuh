// What the kernels that evaluate at scattered points share. They all sum in one order, so a point's
// result has the same bits whichever of them takes it.
#pragma once

#include "spline_axis.cuh"

template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Row {
  T at[N];
};

__host__ __device__ constexpr int lanes_for(int width) {
  return width > 4 ? 8 : width > 2 || !width ? 4 : width;
}

// Where points outside are counted, if they are, and how many points came before this launch's.
struct Census {
  Tally* tally;
  u64 first_point;
};

// A RANK of 0 stands for any.
template <int RANK>
DEVICE void read_point(const Points& points, int rank, u32 point, f64* xs) {
#pragma unroll
  for (int a = 0; a < (RANK ? RANK : MOST_AXES); a++) {
    if (RANK || a < rank) xs[a] = points.coordinate(a, point);
  }
}

// What the axes found out about one point.
struct Verdict {
  int outside_axis = -1;
  bool undefined = false;

  // Brings a coordinate inside. Says whether it was clamped, so that derivatives along it are 0.
  DEVICE bool admit(const Axes& axes, int axis, f64& x) {
    Standing standing = bring_inside(axes.of[axis], axes.outside, x);
    undefined |= standing == UNDEFINED;
    if (standing == BEYOND && outside_axis < 0) outside_axis = axis;
    return standing == BEYOND && axes.outside == CLAMP;
  }

  DEVICE bool has_value(const Axes& axes) const {
    return !undefined && (outside_axis < 0 || axes.outside >= CLAMP);
  }

  // Counts the point if it is outside, and says whether it has a value. Every lane calls this.
  DEVICE bool close(const Axes& axes, const Census& census, u32 index, bool exists) const {
    int axis = exists && !undefined ? outside_axis : -1;
    count_outside(census.tally, census.first_point + index, axis);
    return has_value(axes);
  }
};

// Calls `use` with the knots around x, and returns its cell. A WIDTH of 0 stands for any.
template <class T, int WIDTH, class Use>
DEVICE int with_knots(const Axes& axes, const Axis& axis, f64 x, bool jumps, Use use) {
  int cell;
  f64 fraction;
  if (find_even_cell(axis, x, jumps, cell, fraction)) {
    use(EvenKnots<T>{T(fraction), T(axis.steps_per_unit)});
    return cell;
  }
  cell = find_cell(axes, axis, x);
  StoredKnots knots = knots_around(axes, axis, cell, x);
  // A copy in registers lets the orders share their divisions.
  f64 held[2 * WIDTH + 1];
  if constexpr (WIDTH > 1) {
#pragma unroll
    for (int j = 0; j < 2 * WIDTH - 2; j++) held[j] = __ldg(knots.knots + j + 2 - WIDTH);
    knots.knots = held + WIDTH - 2;
  }
  use(knots);
  return cell;
}

template <int WIDTH, class T, class Knots>
DEVICE Row<T, lanes_for(WIDTH)> weights_of(const Knots& knots, int order) {
  decltype(knots.unit()) weights[WIDTH];
  basis<WIDTH - 1>(knots, WIDTH - 1, order, weights);
  Row<T, lanes_for(WIDTH)> row = {};
#pragma unroll
  for (int j = 0; j < WIDTH; j++) row.at[j] = weights[j];
  return row;
}

// Tables of degree 0 and 1 may hold NaN, which a weight of 0 must not pick up.
template <bool GUARDED, class T>
DEVICE T add_product(T sum, T weight, T value) {
  return GUARDED && weight == 0 ? sum : fma(weight, value, sum);
}

template <int WIDTH, class T, int N, class Value>
DEVICE T chained_sum(const Row<T, N>& weights, Value value) {
  T sum = 0;
#pragma unroll
  for (int j = 0; j < WIDTH; j++) sum = add_product<WIDTH <= 2>(sum, weights.at[j], value(j));
  return sum;
}

// Rotating its four terms does not change its bits.
template <class T, class Value>
DEVICE T paired_sum(const Row<T, 4>& weights, Value value) {
  auto term = [&](int j) { return times(weights.at[j], value(j)); };
  return (term(0) + term(2)) + (term(1) + term(3));
}

// A point's coefficients at one place along the last axis, held in registers. In a STACKED table
// each coefficient is followed by the next WIDTH - 1 along the second-last axis.
template <class T, int RANK, int WIDTH, bool STACKED>
struct Sheet {
  using Weights = Row<T, lanes_for(WIDTH)>[RANK];
  static __host__ __device__ constexpr int rows_after(int axes) {
    return axes ? WIDTH * rows_after(axes - 1) : 1;
  }
  T held[rows_after(RANK - 1)];

  template <int A>
  DEVICE void load_rows(const Axes& axes, const T* from, int row) {
    if constexpr (A == RANK - 1) {
      held[row] = __ldg(from);
    } else if constexpr (STACKED && A == RANK - 2) {
      Row<T, WIDTH> stack = *reinterpret_cast<const Row<T, WIDTH>*>(from);
#pragma unroll
      for (int j = 0; j < WIDTH; j++) held[row * WIDTH + j] = stack.at[j];
    } else {
#pragma unroll
      for (int j = 0; j < WIDTH; j++) {
        load_rows<A + 1>(axes, from + j * axes.of[A].stride, row * WIDTH + j);
      }
    }
  }

  DEVICE Sheet(const Axes& axes, const T* corner, int place) {
    load_rows<0>(axes, corner + place * axes.of[RANK - 1].stride, 0);
  }

  template <int A>
  DEVICE T fold(const Weights& weights, int row) const {
    if constexpr (A == RANK - 1) {
      return held[row];
    } else if constexpr (RANK == 3 && WIDTH == 4) {
      // The order that `spline_tricubic.cu` needs.
      return paired_sum(weights[1], [&](int j) {
        return chained_sum<4>(weights[0], [&](int i) { return held[4 * i + j]; });
      });
    } else {
      auto inner = [&](int j) { return fold<A + 1>(weights, row * WIDTH + j); };
      return chained_sum<WIDTH>(weights[A], inner);
    }
  }

  // Its share of the result, given its own weight along the last axis.
  DEVICE T term(const Weights& weights, T own) const {
    T sum = fold<0>(weights, 0);
    return WIDTH <= 2 && own == 0 ? 0 : times(own, sum);
  }
};

// A lattice of boxes of cells.
struct Tiling {
  u32 sides[MOST_AXES], tiles[MOST_AXES];
  // A cell times its axis' multiplier, shifted down, is the cell over the side.
  u32 multipliers[MOST_AXES], shifts[MOST_AXES];
  // From the first coordinate up to the second, `even_cell` lies in the right tile.
  f64 easy[MOST_AXES][2];

  // Extends a tile's number by a cell of axis `a`.
  DEVICE u32 descend(u32 tile, int a, int cell) const {
    u32 along = u64(u32(max(cell, 0))) * multipliers[a] >> shifts[a];
    return tile * tiles[a] + min(along, tiles[a] - 1);
  }
};

// Where x would be if all the knots were even.
DEVICE int even_cell(const Axis& axis, f64 x) {
  return __double2int_rd((x - axis.origin) * axis.steps_per_unit);
}

// The cell that `with_knots` gives, where nothing jumps.
DEVICE int cell_of(const Axes& axes, const Axis& axis, f64 x) {
  int cell = even_cell(axis, x);
  return cell >= axis.even_from && cell < axis.even_to ? cell : find_cell(axes, axis, x);
}
