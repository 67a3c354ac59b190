// How an axis is fitted, and what is learnt of it. `src/spline/fit/plan.rs` explains the fields.
#pragma once

#include "spline_axis.cuh"

enum Breaks : i32 { GIVEN, AT_NODES, HALFWAY, PAST_HALFWAY };

struct AxisPlan {
  const f64* source;
  u64 first_knot, first_bucket, first_factor;
  f64 period, evenness, forgotten;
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

// Lines with fewer neighbours than this in memory are read along, and the others across.
constexpr int NARROW = 8;

struct Sweep {
  u64 outer, inner;
  i32 source_length, target_length, shift, direction, segments, segment_length;
};

// Where a row's input is along the source's axis, or -1 if it is 0.
DEVICE int source_of(const Sweep& sweep, const AxisPlan& plan, bool descends, int row) {
  if (plan.periodic) row = wrap(row, plan.rows);
  if (u32(row) >= u32(plan.rows)) return -1;
  if (sweep.direction < 0) return row;
  int from_end = min(row, plan.rows - 1 - row);
  if (from_end > 0 && from_end <= plan.conditions) return -1;
  int node = max(0, min(row - plan.conditions, plan.nodes - 1));
  return descends ? plan.nodes - 1 - node : node;
}
