// The product of a matrix with one vector.
#include "sparse_product.cuh"

#define PRODUCT(suffix, Layout, T)                                                  \
  KERNEL __launch_bounds__(PRODUCT_THREADS, BLOCKS_PER_SM)                          \
      product_##suffix##_##T(const GRID_CONSTANT Layout<T> a, const Vectors<T> v) { \
    await_previous_kernel();                                                        \
    v.multiply<T>(a, Alone(), [](u32 i) { return i; }, true);                       \
  }
#define PRODUCTS(suffix, Layout) PRODUCT(suffix, Layout, f64) PRODUCT(suffix, Layout, f32)
FOR_EACH_LAYOUT(PRODUCTS)
