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
  sweep<4>(f, load, [&](u64 at, const Loaded& in) {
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
  if (column_totals(f, sums)) take_step(f, CG_STEP, {sums[0], sums[1], 0});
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
    sweep<4>(f, load, [&](u64 at, const Loaded& in) {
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

#define RESIDUAL_KERNEL(T)                                                          \
  KERNEL __launch_bounds__(SWEEP_THREADS, 2) solver_cg_residual_##T(                \
      const Frame f, const T* q, const T* row_scale, f64 factor, T* r, f32* copy) { \
    residual(f, q, row_scale, factor, r, copy);                                     \
  }
RESIDUAL_KERNEL(f64)

#define PRODUCT(suffix, Layout, T)                                               \
  KERNEL __launch_bounds__(PRODUCT_THREADS, 2) solver_cg_product_##suffix##_##T( \
      const GRID_CONSTANT Layout<T> a, const Frame f, const T* p, T* q) {        \
    product(a, f, p, q);                                                         \
  }
#define PRODUCTS(suffix, Layout) PRODUCT(suffix, Layout, f64)
FOR_EACH_LAYOUT(PRODUCTS)
