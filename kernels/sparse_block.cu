// The product of a matrix with several interleaved vectors, reading the matrix once.
#include "sparse_product.cuh"

// A row of x has `pitch` parts, and a team takes the first `count`. A part is one value, or if
// `packed` is set, 16 bytes of them.
struct Parts {
  u32 pitch, count, team_log2, packed;
};

template <class V, class Layout, class T>
DEVICE void block_product(const Layout& a, const Vectors<T>& v, const Parts& parts) {
  u32 own = threadIdx.x & ((1u << parts.team_log2) - 1), part = min(own, parts.count - 1);
  auto place = [&](u32 i) { return u64(i) * parts.pitch + part; };
  v.template multiply<V>(a, Team{parts.team_log2}, place, own == part);
}

#define BLOCK(suffix, Layout, T)                                                         \
  KERNEL __launch_bounds__(PRODUCT_THREADS, BLOCKS_PER_SM) block_product_##suffix##_##T( \
      const GRID_CONSTANT Layout<T> a, const Vectors<T> v, const Parts parts) {          \
    await_previous_kernel();                                                             \
    parts.packed ? block_product<Pack<T, 16 / sizeof(T)>>(a, v, parts)                   \
                 : block_product<T>(a, v, parts);                                        \
  }
#define BLOCKS(suffix, Layout) BLOCK(suffix, Layout, f64) BLOCK(suffix, Layout, f32)
FOR_EACH_LAYOUT(BLOCKS)
