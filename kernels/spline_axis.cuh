// One axis of a spline: finding a coordinate's cell, and the B-splines that are alive there.
// `src/spline/axis.rs` has the same structs, and explains their fields.
#pragma once

#include "common.cuh"

constexpr int MOST_AXES = 6;
constexpr int MOST_WIDTH = 8;

enum Outside : u32 { REFUSE, GIVE_NAN, CLAMP, EXTRAPOLATE };

struct Axis {
  u64 first_knot, first_bucket, stride;
  f64 low, high, buckets_per_unit, origin, step, steps_per_unit;
  i32 degree, coefficients, buckets, first_cell, last_cell, even_from, even_to, periodic;
};

struct Axes {
  const f64* knots;
  const u32* buckets;
  Axis of[MOST_AXES];
  u32 rank;
  Outside outside;
};

template <class T>
DEVICE T not_a_number() {
  return T(__longlong_as_double(0x7ff8000000000000));
}

// Several kernels must give a point the same bits, so the compiler is left no choice of which
// products to fuse with sums.
DEVICE f32 times(f32 a, f32 b) { return __fmul_rn(a, b); }
DEVICE f64 times(f64 a, f64 b) { return __dmul_rn(a, b); }

// It never falls as x rises, which is all that the search relies on.
DEVICE int bucket_of(f64 x, f64 low, f64 buckets_per_unit, int buckets) {
  return max(0, min(__double2int_rz((x - low) * buckets_per_unit), buckets - 1));
}

enum Standing { INSIDE, BEYOND, UNDEFINED };

// Moves x to where the spline is evaluated.
DEVICE Standing bring_inside(const Axis& axis, Outside outside, f64& x) {
  if (x >= axis.low && x < axis.high) return INSIDE;
  if (axis.periodic) {
    f64 period = axis.high - axis.low, past = x - axis.low;
    x = axis.low + fma(-floor(past / period), period, past);
  }
  Standing standing = x != x ? UNDEFINED : axis.periodic || x == axis.high ? INSIDE : BEYOND;
  if (standing != BEYOND || outside != EXTRAPOLATE) x = fmin(fmax(x, axis.low), axis.high);
  return standing;
}

// A cell is numbered by the first of its `degree + 1` coefficients.
DEVICE int find_cell(const Axes& axes, const Axis& axis, f64 x) {
  const f64* starts = axes.knots + axis.first_knot + axis.degree;
  const u32* bucket = axes.buckets + axis.first_bucket +
                      bucket_of(x, axis.low, axis.buckets_per_unit, axis.buckets);
  int cell = __ldg(bucket), last = __ldg(bucket + 1);
  while (cell < last) {
    int middle = (cell + last + 1) / 2;
    if (__ldg(starts + middle) <= x) {
      cell = middle;
    } else {
      last = middle - 1;
    }
  }
  return max(axis.first_cell, min(cell, axis.last_cell));
}

// Finds the cell by arithmetic, if x is among evenly spaced knots. Where the result `jumps` at a
// knot, or a weight must be exactly 0 there, rounding must not decide, so this declines.
DEVICE bool find_even_cell(const Axis& axis, f64 x, bool jumps, int& cell, f64& fraction) {
  f64 past = x - axis.origin, steps = floor(past * axis.steps_per_unit);
  cell = __double2int_rz(steps);
  fraction = times(fma(-steps, axis.step, past), axis.steps_per_unit);
  return cell >= axis.even_from && cell < axis.even_to && !(jumps && fabs(fraction - .5) > .499999);
}

// The knots around a cell, which runs from knot 0 to knot 1.
struct StoredKnots {
  const f64* knots;
  f64 x;
  DEVICE f64 past(int knot) const { return x - knots[knot]; }
  DEVICE f64 per_gap(int from, int to) const { return __drcp_rn(knots[to] - knots[from]); }
  DEVICE f64 fraction() const { return past(0) / (knots[1] - knots[0]); }
  DEVICE f64 unit() const { return 1; }
};

template <class T>
struct EvenKnots {
  T x, steps_per_unit;
  DEVICE T past(int knot) const { return x - T(knot); }
  DEVICE T per_gap(int from, int to) const { return T(1) / T(to - from); }
  DEVICE T fraction() const { return x; }
  DEVICE T unit() const { return steps_per_unit; }
};

// The `order`th derivatives of a cell's B-splines, by the recurrence of Cox and de Boor. The last
// `order` of its steps differentiate. `degree` is at most MOST, which bounds the unrolling.
template <int MOST, class Knots, class W>
DEVICE void basis(const Knots& knots, int degree, int order, W (&weights)[MOST + 1]) {
  weights[0] = order <= degree;
#pragma unroll
  for (int level = 1; level <= MOST; level++) {
    if (level > degree) break;
    bool differentiates = level > degree - order;
    if (level == 1 && !differentiates) {
      weights[1] = knots.fraction();
      weights[0] = 1 - weights[1];
      continue;
    }
    W carried = 0, slope = level * knots.unit();
#pragma unroll
    for (int r = 0; r < level; r++) {
      W share = weights[r] * knots.per_gap(r + 1 - level, r + 1);
      weights[r] = fma(-(differentiates ? slope : knots.past(r + 1)), share, carried);
      carried = (differentiates ? slope : knots.past(r + 1 - level)) * share;
    }
    weights[level] = carried;
  }
}

DEVICE StoredKnots knots_around(const Axes& axes, const Axis& axis, int cell, f64 x) {
  return {axes.knots + axis.first_knot + axis.degree + cell, x};
}

// Gauss's rule on 0 to 1.
struct Gauss {
  f64 abscissae[4], shares[4];
};

// How many points lay outside, and the complement of the least `point * 8 + axis` among them.
struct Tally {
  u64 outside, first;
};

// Every lane of the warp calls this. `axis` is negative for a point that is not outside.
DEVICE void count_outside(Tally* tally, u64 point, int axis) {
  u32 lanes = __ballot_sync(FULL_WARP, axis >= 0);
  if (!tally || axis < 0) return;
  if (lane_index() == __ffs(lanes) - 1) atomicAdd(&tally->outside, u64(__popc(lanes)));
  u64 mark = ~(point * 8 + axis);
  if (mark > __ldcg(&tally->first)) atomicMax(&tally->first, mark);
}

// Coordinate a of point p is `columns[a][p * stride]`.
struct Points {
  const void* columns[MOST_AXES];
  u32 stride, count, is_f32, padding;

  template <class T>
  DEVICE const T* place(int axis, u32 point) const {
    return static_cast<const T*>(columns[axis]) + point * stride;
  }

  DEVICE f64 coordinate(int axis, u32 point) const {
    return is_f32 ? __ldg(place<f32>(axis, point)) : __ldg(place<f64>(axis, point));
  }
};
