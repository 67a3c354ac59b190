// An iteration of CG in three kernels, which together move ten vectors and the matrix.
#include "layouts.cuh"
#include "solver_steps.cuh"

// d += alpha p, which the last iteration left undone, and p = factor row_scale z + beta p.
template <class Z, class T>
DEVICE void direction(const Frame& f, const Z* z, const T* row_scale, f64 factor, T* p, T* d) {
  await_previous_kernel();
  const State& s = f.state();
  if (!s.running()) return;
  T alpha = s.c[ALPHA], beta = s.c[BETA], constant = factor;
  struct Loaded {
    Z z;
    T scale, p, d;
  };
  auto load = [&](u64 at) {
    return Loaded{z[at], row_scale ? row_scale[at >> f.width_log2] : constant, p[at], d[at]};
  };
  sweep<32 / sizeof(T)>(f, load, [&](u64 at, const Loaded& in) {
    d[at] = in.d + alpha * in.p;
    p[at] = in.scale * in.z + beta * in.p;
  });
}

// q = A p, for one column.
template <class Layout, class T>
DEVICE void product(const Layout& a, const Frame& f, const T* p, T* q) {
  await_previous_kernel();
  if (!f.states->running()) return;
  f64 sums[2] = {};
  a.for_each_row([&](u32 j) { return __ldg(p + j); },
                 [&](u32 i, T sum) {
                   q[i] = sum;
                   sums[0] += f64(sum) * __ldg(p + i), sums[1] += f64(sum) * sum;
                 });
  if (column_totals(f, sums)) take_step(f, CG_ALPHA, {sums[0], sums[1], 0});
}

// r -= alpha q. A diagonal preconditioner's r.z comes with it, and any other has a `factor` of 0.
template <class T>
DEVICE void residual(const Frame& f, const T* q, const T* row_scale, f64 factor, T* r, f32* copy) {
  await_previous_kernel();
  const State& s = f.state();
  f64 sums[3] = {}, weight = s.watching ? s.weight : 0;
  T alpha = s.c[ALPHA], constant = factor;
  struct Loaded {
    T r, q, scale;
  };
  auto load = [&](u64 at) {
    return Loaded{r[at], q[at], row_scale ? row_scale[at >> f.width_log2] : constant};
  };
  if (s.running()) {
    sweep<32 / sizeof(T)>(f, load, [&](u64 at, const Loaded& in) {
      f64 value = r[at] = in.r - alpha * in.q;
      if (copy) copy[at] = value;
      sums[0] += in.scale * value * value, sums[1] += value * value;
      if (weight != 0) sums[2] += squared(value * weight / f.sizes.at(at >> f.width_log2));
    });
  }
  if (!column_totals(f, sums)) return;
  if (factor != 0) {
    take_step(f, CG_RESIDUAL_AND_DIRECTION, {sums[0], sums[1], sums[2]});
  } else {
    take_step(f, RESIDUAL, {sums[0], sums[1], sums[2]});
  }
}

#define DIRECTION(Z, T)                                                        \
  KERNEL __launch_bounds__(SWEEP_THREADS, 2) solver_cg_direction_##Z##_##T(    \
      const Frame f, const Z* z, const T* row_scale, f64 factor, T* p, T* d) { \
    direction(f, z, row_scale, factor, p, d);                                  \
  }
DIRECTION(f64, f64)
DIRECTION(f32, f64)
DIRECTION(f32, f32)

#define RESIDUAL_KERNEL(T)                                                          \
  KERNEL __launch_bounds__(SWEEP_THREADS, 2) solver_cg_residual_##T(                \
      const Frame f, const T* q, const T* row_scale, f64 factor, T* r, f32* copy) { \
    residual(f, q, row_scale, factor, r, copy);                                     \
  }
RESIDUAL_KERNEL(f64)
RESIDUAL_KERNEL(f32)

#define PRODUCT(suffix, Layout, T)                                                                 \
  KERNEL __launch_bounds__(PRODUCT_THREADS, sizeof(T) == 4 ? 3 : 2)                                \
      solver_cg_product_##suffix##_##T(const GRID_CONSTANT Layout<T> a, const Frame f, const T* p, \
                                       T* q) {                                                     \
    product(a, f, p, q);                                                                           \
  }
#define PRODUCTS(suffix, Layout) PRODUCT(suffix, Layout, f64) PRODUCT(suffix, Layout, f32)
FOR_EACH_LAYOUT(PRODUCTS)

// The rest serves `src/solver/narrow.rs`, which has one column.

KERNEL __launch_bounds__(SWEEP_THREADS, 2)
    solver_cg_fold(const Frame f, f64 unit, const f32* p, f32* d, f64* total) {
  await_previous_kernel();
  f64 alpha = f32(f.states->c[ALPHA]);
  auto load = [&](u64 at) { return total[at] + unit * (d[at] + (alpha != 0 ? alpha * p[at] : 0)); };
  sweep<4>(f, load, [&](u64 at, f64 sum) { total[at] = sum, d[at] = 0; });
}

// r = first - product, with rho and beta to match. With no product, this opens the round.
KERNEL __launch_bounds__(SWEEP_THREADS, 2)
    solver_cg_replace(const Frame f, const f64* first, const f64* product, const f32* row_scale,
                      f32* r) {
  await_previous_kernel();
  struct Loaded {
    f64 fresh;
    f32 stale, scale;
  };
  auto load = [&](u64 at) {
    return Loaded{first[at] - (product ? product[at] : 0), product ? r[at] : 0,
                  row_scale ? row_scale[at] : 1};
  };
  f64 sums[2] = {};
  sweep<4>(f, load, [&](u64 at, const Loaded& in) {
    f64 value = r[at] = in.fresh;
    sums[0] += in.scale * value * value, sums[1] += squared(value - in.stale);
  });
  if (!column_totals(f, sums)) return;
  if (!product) return take_step(f, CG_DIRECTION, {sums[0], 0, 0});
  State& s = *f.states;
  s.c[ALPHA] = 0;
  if (!s.running()) return;
  s.c[BETA] *= sums[0] / s.rho, s.rho = sums[0];
  if (!(sums[1] < 0.01 * s.square)) s.end(LIMIT);
  *f.pulses = take_pulse(s);
}
