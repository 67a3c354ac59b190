// The passes over vectors from which `src/solver/krylov.rs` builds its methods, and those that open
// and close a round.
#include "solver_steps.cuh"

// Null if absent.
struct Vector {
  void* values;
  u64 single;

  DEVICE f64 load(u64 at) const {
    return !values ? 0 : single ? static_cast<f32*>(values)[at] : static_cast<f64*>(values)[at];
  }

  DEVICE void store(u64 at, f64 value) const {
    if (!values) return;
    if (single) {
      static_cast<f32*>(values)[at] = value;
    } else {
      static_cast<f64*>(values)[at] = value;
    }
  }
};

struct Term {
  Vector vector;
  f64 factor;
  u64 slot;
};

// As in `src/solver/steps.rs`.
struct Pass {
  Vector out, with;
  Term terms[3];
  const f64* row_scale;
  Step step;
  u32 is_residual;
};

KERNEL __launch_bounds__(SWEEP_THREADS, 2) solver_pass(const Frame f, const Pass pass) {
  await_previous_kernel();
  const State& s = f.state();
  f64 sums[3] = {};
  if (s.running()) {
    f64 c[3], weight = pass.is_residual && s.watching ? s.weight : 0;
#pragma unroll
    for (int t = 0; t < 3; t++) c[t] = pass.terms[t].factor * s.c[pass.terms[t].slot];
    struct Loaded {
      f64 terms[3], with, row_scale;
    };
    auto load = [&](u64 at) {
      return Loaded{{pass.terms[0].vector.load(at), pass.terms[1].vector.load(at),
                     pass.terms[2].vector.load(at)},
                    pass.with.load(at),
                    pass.row_scale ? pass.row_scale[at >> f.width_log2] : 1};
    };
    sweep<2>(f, load, [&](u64 at, const Loaded& in) {
      f64 value = in.row_scale * c[0] * in.terms[0] + c[1] * in.terms[1] + c[2] * in.terms[2];
      pass.out.store(at, value);
      sums[0] += value * in.with, sums[1] += value * value;
      if (weight != 0) sums[2] += squared(value * weight / f.sizes.at(at >> f.width_log2));
    });
  }
  if (pass.step != NO_STEP && column_totals(f, sums)) {
    take_step(f, pass.step, {sums[0], sums[1], sums[2]});
  }
}

KERNEL solver_step(const Frame f, Step step) {
  await_previous_kernel();
  if (threadIdx.x < f.width) take_step(f, step, {});
}

// As in `src/solver/cuda.rs`.
constexpr int PROJECTIONS = 4;

// Writes w's products with `count` vectors into a line. Each row of the grid takes a few of them.
KERNEL __launch_bounds__(SWEEP_THREADS, 2)
    solver_project(const Frame f, const f64* basis, u64 pitch, u32 count, const f64* w, u32 line) {
  await_previous_kernel();
  u32 first = blockIdx.y * PROJECTIONS;
  f64 sums[PROJECTIONS] = {};
  bool running = f.state().running();
  for (u64 at = thread_index(); running && at < f.length(); at += thread_count()) {
#pragma unroll
    for (int n = 0; n < PROJECTIONS; n++) {
      if (first + n < count) sums[n] += basis[(first + n) * pitch + at] * w[at];
    }
  }
  if (!column_totals(f, sums) || !running) return;
#pragma unroll
  for (int n = 0; n < PROJECTIONS; n++) {
    if (first + n < count) f.line(line)[first + n] = sums[n];
  }
}

// Subtracts `count` vectors, weighted by a line. With no count, it adds the state's `terms`.
KERNEL __launch_bounds__(SWEEP_THREADS, 2) solver_expand(const Frame f, const f64* basis, u64 pitch,
                                                         u32 count, f64* out, u32 line, Step step) {
  await_previous_kernel();
  const State& s = f.state();
  const f64* weights = f.line(line);
  u32 terms = count == 0 ? s.terms : s.running() ? count : 0;
  f64 sums[1] = {};
  for (u64 at = thread_index(); terms && at < f.length(); at += thread_count()) {
    f64 sum = 0;
#pragma unroll 8
    for (u32 i = 0; i < terms; i++) sum += weights[i] * basis[i * pitch + at];
    f64 value = count == 0 ? out[at] + sum : out[at] - sum;
    out[at] = value, sums[0] += value * value;
  }
  if (step != NO_STEP && column_totals(f, sums)) take_step(f, GMRES_ROTATE, {0, sums[0], 0});
}

KERNEL solver_import(const Frame f, const Columns from, f64* x) {
  await_previous_kernel();
  auto load = [&](u64 at) {
    return f.column() < from.count ? from.at(at >> f.width_log2, f.column()) : 0;
  };
  sweep<4>(f, load, [&](u64 at, f64 value) { x[at] = value; });
}

// Writes start + (d + alpha p) / scale to `trial` and to `out`. `start` and `p` may be null.
KERNEL __launch_bounds__(SWEEP_THREADS, 2)
    solver_export(const Frame f, const Rule rule, const f64* start, const f64* d, const f64* p,
                  f64* trial, const Columns out) {
  await_previous_kernel();
  const State& s = f.state();
  f64 alpha = p ? s.c[ALPHA] : 0;
  auto load = [&](u64 at) {
    return make_double2(start ? start[at] : 0, alpha != 0 ? d[at] + alpha * p[at] : d[at]);
  };
  sweep<2>(f, load, [&](u64 at, double2 in) {
    f64 x = trial[at] = trial_value(s, rule, in.x, in.y);
    if (f.column() < out.count) out.at(at >> f.width_log2, f.column()) = x;
  });
}

// A sum of squares at three scales, one of which has neither overflowed nor underflowed.
DEVICE void add_square(f64* sums, f64 value) {
  sums[0] += squared(value * 0x1p600), sums[1] += value * value,
      sums[2] += squared(value * 0x1p-600);
}

DEVICE f64 norm_of(const f64* sums) {
  if (sums[1] < 0x1p-900) return sqrt(sums[0]) * 0x1p-600;
  return isfinite(sums[1]) ? sqrt(sums[1]) : sqrt(sums[2]) * 0x1p600;
}

enum Subject : u32 { RIGHT_SIDE, START, TRIAL };

struct Orders {
  Order of[MOST_COLUMNS];
};

// The norms of b - A x, and how small rounding lets them get. With no `x`, those of b.
KERNEL __launch_bounds__(SWEEP_THREADS)
    solver_measure(const Frame f, const Rule rule, const Orders orders, Subject subject,
                   const Columns b, const f64* x, const f64* ax, f64* r) {
  await_previous_kernel();
  struct Loaded {
    f64 b, x, ax, size;
  };
  auto load = [&](u64 at) {
    u32 row = at >> f.width_log2;
    return Loaded{f.column() < b.count ? b.at(row, f.column()) : 0, x ? x[at] : 0, x ? ax[at] : 0,
                  f.sizes.at(row)};
  };
  f64 sums[12] = {};
  sweep<4>(f, load, [&](u64 at, const Loaded& in) {
    f64 residual = in.b - in.ax, rounding = rule.rounding * in.x;
    if (subject == START) r[at] = residual;
    add_square(sums, residual), add_square(sums + 3, residual / in.size);
    add_square(sums + 6, rounding * in.size), add_square(sums + 9, rounding);
  });
  if (!column_totals(f, sums)) return;
  State& s = f.state();
  Norms norms = {norm_of(sums), norm_of(sums + 3)};
  s.figures.floor = {norm_of(sums + 6), norm_of(sums + 9)};
  if (!x) s.figures.b = norms;
  if (subject == TRIAL) s.figures.trial = norms;
  if (subject != START) return;
  s.figures.start = norms;
  Order order = {};
#pragma unroll
  for (int column = 0; column < MOST_COLUMNS; column++) {
    if (column == f.column()) order = orders.of[column];
  }
  open_round(s, rule, order);
  f.pulses[f.column()] = take_pulse(s);
}

// A warp for each column.
KERNEL solver_condition(const Frame f) {
  await_previous_kernel();
  Figures& figures = f.states[blockIdx.x].figures;
  f64 condition = condition_of(f.lanczos + blockIdx.x * LANCZOS_ROWS, figures.pulse.iterations);
  if (threadIdx.x == 0) figures.condition = condition;
}
