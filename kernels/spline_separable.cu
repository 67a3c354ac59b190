// Work that goes axis by axis: values on a grid, and the integral over a box.
// `src/spline/separable/mod.rs` explains the structs.
#include "spline_pchip.cuh"

// Weight j of stencil s is `weights[j * count + s]`, and applies to coefficient `firsts[s] + j`.
struct Stencils {
  i32* firsts;
  f64* weights;
  u64 count, width;
};

constexpr int NO_VALUE = -1;

struct GridAxis {
  u64 first_point;
  u32 axis, order, is_pchip, padding;
};

struct GridTally {
  Tally beyond, undefined;
};

KERNEL spline_grid_stencils(const __grid_constant__ Axes axes, GridAxis along, const f64* xs,
                            Stencils stencils, GridTally* tally) {
  const Axis& axis = axes.of[along.axis];
  u64 s = thread_index();
  f64 x = s < stencils.count ? xs[s] : axis.low;
  Standing standing = bring_inside(axis, axes.outside, x);
  if (tally) {
    count_outside(&tally->beyond, along.first_point + s, standing == BEYOND ? int(along.axis) : -1);
    count_outside(&tally->undefined, along.first_point + s, standing == UNDEFINED ? 0 : -1);
  }
  if (s >= stencils.count) return;
  int cell = find_cell(axes, axis, x);
  bool has_value = standing == INSIDE || (standing == BEYOND && axes.outside >= CLAMP);
  bool flat = standing == BEYOND && axes.outside == CLAMP && along.order > 0;
  stencils.firsts[s] = has_value ? cell : NO_VALUE;
  f64 weights[MOST_WIDTH];
  if (along.is_pchip) {
    PchipCell at = pchip_cell(axes, axis, cell, x);
    weights[0] = at.before, weights[1] = at.width, weights[2] = at.after, weights[3] = at.fraction;
    weights[4] = flat ? MOST_WIDTH : along.order;
  } else {
    int order = flat ? MOST_WIDTH : along.order;
    basis<MOST_WIDTH - 1>(knots_around(axes, axis, cell, x), axis.degree, order, weights);
  }
  for (u32 j = 0; j < stencils.width; j++) stencils.weights[j * stencils.count + s] = weights[j];
}

// From `start` to `end`, and as many whole periods more.
struct Interval {
  f64 start, end, periods;
  Gauss gauss;
};

// The integral of one B-spline, by Gauss's rule in each of its cells.
DEVICE f64 integrate_basis(const Axes& axes, const Axis& axis, const Interval& over, int index) {
  f64 sum = 0;
  int last = min(index, axis.coefficients - axis.degree - 1);
  for (int cell = max(index - axis.degree, 0); cell <= last; cell++) {
    const f64* ends = knots_around(axes, axis, cell, 0).knots;
    for (int whole = 0; whole < 2; whole++) {
      f64 start = whole ? ends[0] : fmin(fmax(over.start, ends[0]), ends[1]);
      f64 end = whole ? ends[1] : fmin(fmax(over.end, ends[0]), ends[1]);
      f64 length = (end - start) * (whole ? over.periods : 1);
      for (int q = 0; q < 4 && length != 0; q++) {
        f64 x = start + over.gauss.abscissae[q] * (end - start), weights[MOST_WIDTH];
        basis<MOST_WIDTH - 1>(StoredKnots{ends, x}, axis.degree, 0, weights);
        sum += length * over.gauss.shares[q] * weights[index - cell];
      }
    }
  }
  return sum;
}

// Stencils that each sum a run of `length` numbers: coefficients times their integrals if
// `integrates`, and else partial sums as they are.
KERNEL spline_sum_stencils(const __grid_constant__ Axes axes, u32 axis,
                           const __grid_constant__ Interval over, u32 integrates, u64 length,
                           Stencils stencils) {
  u64 i = thread_index(), s = i / stencils.width, j = i % stencils.width;
  if (s >= stencils.count) return;
  if (j == 0) stencils.firsts[s] = i;
  stencils.weights[j * stencils.count + s] = i >= length ? 0
                                             : integrates
                                                 ? integrate_basis(axes, axes.of[axis], over, i)
                                                 : 1;
}

struct Contraction {
  u64 outer, inner, source_length, target_length, first_stencil;
  u64 components, spread, is_pchip;
};

// A thread applies its stencil at this many places along the outer axes, as in `separable/cuda.rs`.
constexpr int SLABS = 8;

template <class T>
DEVICE void contract(const Contraction& shape, const Axis& axis, const Stencils& stencils,
                     const T* __restrict__ source, T* __restrict__ target) {
  u64 i = thread_index(), line = i / shape.inner, inner = i - line * shape.inner;
  u64 group = line / stencils.count, s = line - group * stencils.count, outer = group * SLABS;
  if (outer >= shape.outer) return;
  int first = __ldg(stencils.firsts + s), slabs = min(shape.outer - outer, u64(SLABS));
  u64 slab = shape.source_length * shape.inner;
  source += outer * slab + inner;
  auto weight = [&](u32 j) { return __ldg(stencils.weights + j * stencils.count + s); };
  u64 to = (outer * shape.target_length + shape.first_stencil + s) * shape.inner + inner;
  if (shape.spread > 1) to += to / shape.components * shape.components * (shape.spread - 1);
  auto store = [&](int k, f64 sum) {
    target[to + k * shape.target_length * shape.inner * shape.spread] = sum;
  };
  if (first == NO_VALUE) {
    for (int k = 0; k < slabs; k++) store(k, not_a_number<f64>());
  } else if (shape.is_pchip) {
    for (int k = 0; k < slabs; k++) {
      f64 y[4];
      for (int j = 0; j < 4; j++)
        y[j] = source[k * slab + pchip_node(axis, first, j) * shape.inner];
      bool defined = y[1] == y[1];
      store(k, defined ? pchip({weight(0), weight(1), weight(2), weight(3)}, y, weight(4)) : y[1]);
    }
  } else {
    f64 sums[SLABS] = {};
    for (u32 j = 0; j < stencils.width; j++) {
      f64 share = weight(j);
      const T* from = source + (first + j) * shape.inner;
#pragma unroll
      for (int k = 0; k < SLABS; k++)
        sums[k] += share * (share != 0 && k < slabs ? from[k * slab] : T(0));
    }
#pragma unroll
    for (int k = 0; k < SLABS; k++) {
      if (k < slabs) store(k, sums[k]);
    }
  }
}

#define CONTRACT(T)                                                                            \
  KERNEL spline_contract_##T(Contraction shape, Axis axis, Stencils stencils, const T* source, \
                             T* target) {                                                      \
    contract(shape, axis, stencils, source, target);                                           \
  }
CONTRACT(f32)
CONTRACT(f64)
