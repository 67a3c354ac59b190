// Monotone cubic Hermite interpolation along one axis. `src/spline/pchip.rs` gives the method.
#pragma once

#include "spline_axis.cuh"

// A cell, its two neighbours and a place in it. A neighbour that is absent has width 0.
struct PchipCell {
  f64 before, width, after, fraction;
};

// Which of the axis' values is the `j`th of the four around a cell.
DEVICE int pchip_node(const Axis& axis, int cell, int j) {
  int node = cell + j - 1, last = axis.coefficients - 1;
  if (node < 0) return axis.periodic ? last - 1 : 0;
  return node <= last ? node : axis.periodic ? 1 : last;
}

DEVICE PchipCell pchip_cell(const Axes& axes, const Axis& axis, int cell, f64 x) {
  const f64* nodes = axes.knots + axis.first_knot + 1;
  int cells = axis.coefficients - 1;
  auto width = [&](int of) {
    if (axis.periodic) of = (of + cells) % cells;
    return of < 0 || of == cells ? 0 : nodes[of + 1] - nodes[of];
  };
  return {width(cell - 1), width(cell), width(cell + 1), (x - nodes[cell]) / width(cell)};
}

DEVICE int sign_of(f64 x) { return (x > 0) - (x < 0); }

// The slope at one end of a cell: `near` is the neighbour there, and `far` the other one.
DEVICE f64 pchip_slope(f64 width, f64 secant, f64 near_width, f64 near_secant, f64 far_width,
                       f64 far_secant) {
  if (near_width > 0) {
    if (sign_of(secant) * sign_of(near_secant) <= 0) return 0;
    f64 own = 2 * near_width + width, other = near_width + 2 * width;
    return secant * ((own + other) / (own + other * (secant / near_secant)));
  }
  if (far_width == 0) return secant;
  f64 slope = ((2 * width + far_width) * secant - width * far_secant) / (width + far_width);
  if (sign_of(slope) != sign_of(secant)) return 0;
  bool overshoots = sign_of(secant) != sign_of(far_secant) && fabs(slope) > 3 * fabs(secant);
  return overshoots ? 3 * secant : slope;
}

DEVICE f64 pchip(const PchipCell& cell, const f64 (&y)[4], int order) {
  f64 h = cell.width, s = cell.fraction;
  f64 before = (y[1] - y[0]) / cell.before, secant = (y[2] - y[1]) / h;
  f64 after = (y[3] - y[2]) / cell.after;
  f64 start = pchip_slope(h, secant, cell.before, before, cell.after, after);
  f64 end = pchip_slope(h, secant, cell.after, after, cell.before, before);
  f64 cubic = start + end - 2 * secant, square = secant - start - cubic;
  if (order == 0) return y[1] + h * s * (start + s * (square + s * cubic));
  if (order == 1) return start + s * (2 * square + 3 * s * cubic);
  if (order == 2) return (2 * square + 6 * s * cubic) / h;
  return order == 3 ? 6 * cubic / h / h : 0;
}
