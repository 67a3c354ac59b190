// How an axis is fitted, and what is learnt of it. `src/spline/fit/plan.rs` explains the fields.
#pragma once

#include "spline_axis.cuh"

enum Breaks : i32 { GIVEN, AT_NODES, HALFWAY, PAST_HALFWAY };

struct AxisPlan {
  const f64* source;
  u64 first_knot, first_bucket, first_factor;
  f64 period, evenness;
  i32 nodes, degree, coefficients, buckets, rows, band;
  Breaks breaks;
  i32 skipped, conditions, first_order, order_step, periodic, warms_up, padding;
};

struct AxisFacts {
  f64 low, high, origin, step;
  u32 fault, first_cell, last_cell, uneven_below, uneven_above, reach, descends, not_finite;
};

DEVICE int wrap(int index, int period) {
  return u32(index) < u32(period) ? index : (index % period + period) % period;
}
