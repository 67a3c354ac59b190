// The product of a matrix with one vector.
#include "sparse_product.cuh"

// CSR waits on one load after another, so it gains more from threads than from registers.
template <class Layout>
constexpr int BLOCKS_FOR = BLOCKS_PER_SM;
template <class T>
constexpr int BLOCKS_FOR<CsrLayout<T>> = 3;

#define PRODUCT(suffix, Layout, T)                                                  \
  KERNEL __launch_bounds__(PRODUCT_THREADS, BLOCKS_FOR<Layout<T>>)                  \
      product_##suffix##_##T(const GRID_CONSTANT Layout<T> a, const Vectors<T> v) { \
    await_previous_kernel();                                                        \
    v.multiply<T>(a, Alone(), [](u32 i) { return i; }, true);                       \
  }
#define PRODUCTS(suffix, Layout) PRODUCT(suffix, Layout, f64) PRODUCT(suffix, Layout, f32)
FOR_EACH_LAYOUT(PRODUCTS)
