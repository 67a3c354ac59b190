// The scalars of a Krylov solve, which stay on the device. `src/solver/state.rs` mirrors the
// structs and explains their fields.
#pragma once

#include "common.cuh"

constexpr int MOST_COLUMNS = 16;
constexpr u32 LANCZOS_ROWS = 8192;
constexpr f64 DEEPEST_CUT = 1e-17;

enum Ending : u32 { RUNNING, MET, LIMIT, INDEFINITE, SINGULAR, BREAKDOWN, STALLED };

// Places in `State::c`.
enum Slot : u32 { ONE, SCALE, ALPHA, BETA, GAMMA, STRIDE, KEPT, ADDED, SLOTS };

struct Norms {
  f64 plain, scaled;
};

struct Pulse {
  f32 relative, excess;
  u32 iterations, ending;
};

struct Figures {
  Pulse pulse;
  Norms b, start, trial, floor, goal;
  f64 condition;
  u32 best_iteration, unused;
};

struct Order {
  Norms goal;
  u64 limit;
};

struct Rule {
  f64 rtol, atol, rounding;
  f64 sign, flat, known_norm, inverse_norm;
  u32 strict, first, warm, single, patience, unused;
};

struct State {
  Figures figures;
  f64 c[SLOTS];
  f64 weight, square, best_square, goal_square, scaled_goal_square, atol_square;
  f64 sign, flat, norm, inverse_norm;
  f64 rho, pivot, growth, diagonal, eta, cosines[2], sines[2], gram[3];
  u32 limit, patience, strict, watching, basis, terms;

  DEVICE bool running() const { return figures.pulse.ending == RUNNING; }
  DEVICE void end(Ending ending) { figures.pulse.ending = ending; }
};

struct LanczosRow {
  f64 diagonal, beside_square;
};

// Where one column's steps leave a record. Either part may be null.
struct Journal {
  f64* history;
  LanczosRow* lanczos;
  u32 width;
};

DEVICE f64 squared(f64 value) { return value * value; }

// A power of two near 1 / `size`, so that scaling by it is exact.
DEVICE f64 unit_for(f64 size) {
  int exponent = min(max(__double2hiint(size) >> 20 & 0x7ff, 1), 2045);
  return __hiloint2double((2046 - exponent) << 20, 0);
}

DEVICE f64 first_goal(const Rule& rule, f64 b, f64 start, f64 floor) {
  return rule.warm && rule.strict ? min(rule.rtol * b, max(start / 100, floor)) : rule.rtol * b;
}

// Sets a round up from `b`, `start` and `floor`, which have been measured.
DEVICE void open_round(State& s, const Rule& rule, const Order& order) {
  Figures measured = s.figures, &f = s.figures;
  s = {};
  f.b = measured.b, f.start = measured.start, f.goal = order.goal;
  if (rule.first) {
    f.goal.plain = first_goal(rule, f.b.plain, f.start.plain, measured.floor.plain);
    f.goal.scaled = first_goal(rule, f.b.scaled, f.start.scaled, measured.floor.scaled);
  }
  f64 scale = unit_for(f.start.plain);
  s.c[ONE] = 1, s.c[SCALE] = scale, s.weight = unit_for(f.start.scaled * scale);
  s.square = s.best_square = squared(f.start.plain * scale);
  s.goal_square = squared(max(f.goal.plain, DEEPEST_CUT * f.start.plain) * scale);
  s.scaled_goal_square =
      squared(max(f.goal.scaled, DEEPEST_CUT * f.start.scaled) * scale * s.weight);
  s.atol_square = squared(rule.atol * scale);
  s.sign = rule.sign, s.flat = rule.flat, s.norm = rule.known_norm;
  s.inverse_norm = rule.inverse_norm;
  s.limit = order.limit, s.patience = rule.patience, s.strict = rule.strict;
  s.watching = rule.strict && (!rule.first || s.square <= 1e6 * s.goal_square);
  bool met = f.start.plain <= f.goal.plain && (!rule.strict || f.start.scaled <= f.goal.scaled);
  if (!isfinite(f.start.plain + f.b.plain)) {
    s.end(BREAKDOWN);
  } else if (met || f.start.plain <= rule.atol || f.b.plain == 0) {
    s.end(MET);
  } else if (order.limit == 0) {
    s.end(LIMIT);
  }
}

// `scaled_square` is 0 unless the state is `watching`.
DEVICE bool meets_goal(const State& s, f64 square, f64 scaled_square) {
  return square <= s.atol_square ||
         (square <= s.goal_square && scaled_square <= s.scaled_goal_square);
}

// The stopping test, which every method takes after each iteration.
DEVICE void end_iteration(State& s, const Journal& journal, f64 square, f64 scaled_square) {
  u32 done = ++s.figures.pulse.iterations;
  s.square = square;
  if (journal.history) journal.history[u64(done - 1) * journal.width] = sqrt(square) / s.c[SCALE];
  if (square < 0.998 * s.best_square) s.best_square = square, s.figures.best_iteration = done;
  if (!isfinite(square)) {
    s.end(BREAKDOWN);
  } else if (meets_goal(s, square, scaled_square)) {
    s.end(MET);
  } else if (done >= s.limit) {
    s.end(LIMIT);
  } else if (done - s.figures.best_iteration > s.patience) {
    s.end(STALLED);
  }
  if (square <= 1e6 * s.goal_square) s.watching = s.strict;
}

DEVICE Pulse take_pulse(State& s) {
  s.figures.pulse.relative = sqrt(s.square) / (s.figures.b.plain * s.c[SCALE]);
  s.figures.pulse.excess = sqrt(s.square / max(s.goal_square, s.atol_square));
  return s.figures.pulse;
}

// CG, once r.z is known.
DEVICE void cg_direction(State& s, f64 rho) {
  if (!(rho > 0 && isfinite(rho))) return s.end(BREAKDOWN);
  f64 beta = s.rho == 0 ? 0 : rho / s.rho;
  s.c[BETA] = beta, s.rho = rho, s.growth = 1 + beta * s.growth;
}

// CG, once p.Ap and |Ap|^2 are known. pivot / growth is the Rayleigh quotient of p.
DEVICE void cg_step(State& s, const Journal& journal, f64 curvature, f64 square) {
  f64 pivot = s.sign * curvature / s.rho, alpha = s.rho / curvature;
  s.norm = max(s.norm, pivot);
  f64 flat = s.flat * s.growth * s.norm;
  if (!(pivot > flat && isfinite(pivot))) {
    s.c[ALPHA] = 0;
    bool curved = pivot < -flat || square * s.inverse_norm > 1e3 * flat * s.rho;
    return s.end(!isfinite(pivot) ? BREAKDOWN : curved ? INDEFINITE : SINGULAR);
  }
  u32 row = s.figures.pulse.iterations;
  f64 carried = s.c[BETA] * s.pivot;
  if (journal.lanczos && row < LANCZOS_ROWS) {
    journal.lanczos[row] = {pivot + carried, carried * s.pivot};
  }
  s.c[ALPHA] = alpha, s.pivot = pivot;
}

// Whether `side` * (T / bound - shift) is positive definite, from the signs of its leading minors.
DEVICE bool is_definite(const LanczosRow* rows, u32 count, f64 bound, f64 shift, f64 side) {
  f64 minor = 1, before = 0, unit = side / bound, unit_square = unit * unit;
  bool definite = true;
#pragma unroll 8
  for (u32 k = 0; k < count; k++) {
    LanczosRow row = rows[k];
    f64 next =
        (row.diagonal * unit - side * shift) * minor - row.beside_square * unit_square * before;
    before = minor, minor = next, definite &= next > 0;
    if (k % 8 == 7) {
      f64 rescale = unit_for(minor);
      minor *= rescale, before *= rescale;
    }
  }
  return definite;
}

// The ratio of the Lanczos matrix's extreme eigenvalues, for a whole warp to find. Each half of
// it narrows one of them down seventeenfold at a time, on a logarithmic scale.
DEVICE f64 condition_of(const LanczosRow* rows, u32 iterations) {
  u32 count = min(iterations, LANCZOS_ROWS);
  f64 bound = 0;
  for (u32 k = lane_index(); k < count; k += WARP) bound = max(bound, 3 * rows[k].diagonal);
  for (int step = WARP / 2; step; step /= 2) {
    bound = max(bound, __shfl_xor_sync(FULL_WARP, bound, step));
  }
  bool largest = lane_index() >= WARP / 2;
  f32 low = largest ? -2 : -56, gap = -low;
  for (int pass = 0; pass < 3; pass++) {
    gap /= 17;
    f64 shift = exp2f(low + gap * (lane_index() % (WARP / 2) + 1));
    bool below = is_definite(rows, count, bound, shift, largest ? -1 : 1) != largest;
    low += gap * __popc(__ballot_sync(FULL_WARP, below) & (largest ? 0xffff0000u : 0xffffu));
  }
  f32 middle = low + gap / 2;
  f32 spread = __shfl_sync(FULL_WARP, middle, WARP - 1) - __shfl_sync(FULL_WARP, middle, 0);
  return max(exp2f(spread), 1.f);
}

// One column of the caller's (rows, stride) array, in the matrix's numbering.
struct Columns {
  f64* values;
  const u32* order;
  u32 stride, count;

  DEVICE f64& at(u32 row, u32 column) const {
    return values[u64(order ? __ldg(order + row) : row) * stride + column];
  }
};

// The size by which the strict rule divides each row.
struct RowSizes {
  const f64* maxima;
  f64 of_empty_row;

  DEVICE f64 at(u32 row) const {
    f64 maximum = __ldg(maxima + row);
    return maximum != 0 ? maximum : of_empty_row;
  }
};

// The solution that a round proposes.
DEVICE f64 trial_value(const State& s, const Rule& rule, f64 start, f64 correction) {
  f64 x = s.figures.b.plain == 0 ? 0 : start + correction / s.c[SCALE];
  return rule.single ? f32(x) : x;
}
