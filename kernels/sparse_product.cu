// The product of a matrix with one column of a block of vectors.
#include "sparse_product.cuh"

template <class Layout, class T>
DEVICE void product(const Layout& a, const Vectors<T>& v) {
  await_previous_kernel();
  a.for_each_row([&](u32 j) { return __ldg(v.x + u64(j) * v.width); },
                 [&](u32 i, T sum) { v.finish(i, u64(i) * v.width, sum); });
}

#define PRODUCT(suffix, Layout, T)                                                  \
  KERNEL __launch_bounds__(PRODUCT_THREADS)                                         \
      product_##suffix##_##T(const GRID_CONSTANT Layout<T> a, const Vectors<T> v) { \
    product(a, v);                                                                  \
  }
#define PRODUCTS(suffix, Layout) PRODUCT(suffix, Layout, f64) PRODUCT(suffix, Layout, f32)
FOR_EACH_LAYOUT(PRODUCTS)
