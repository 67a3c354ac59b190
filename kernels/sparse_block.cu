// The product of a matrix with up to 16 interleaved vectors, reading the matrix once.
//
// Each lane reads its own row of the matrix, as for one vector. SHARE lanes then take turns on
// each other's rows with four vectors each, so that together they read a row of x in one piece.
#include "sparse_product.cuh"

template <class T>
struct alignas(16) Four {
  T at[4];
};

template <int SHARE, class Layout, class T>
DEVICE void block_product(const Layout& a, const Vectors<T>& v, u32 columns) {
  constexpr int ROWS = WARP / SHARE;
  u32 own = lane_index() % SHARE * 4, step = gridDim.x * blockDim.x;
  for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i - lane_index() < a.rows; i += step) {
    Four<T> sums[SHARE] = {};
    a.for_each_entry(i, [&](u32 own_column, T own_value) {
      Four<T> x[SHARE];
      T values[SHARE];
#pragma unroll
      for (int turn = 0; turn < SHARE; turn++) {
        int from = turn * ROWS + lane_index() / SHARE;
        u32 j = SHARE > 1 ? __shfl_sync(FULL_WARP, own_column, from) : own_column;
        values[turn] = SHARE > 1 ? __shfl_sync(FULL_WARP, own_value, from) : own_value;
        x[turn] = {};
        if (values[turn] != T(0) && own < columns)
          x[turn] = *reinterpret_cast<const Four<T>*>(v.x + u64(j) * v.width + own);
      }
#pragma unroll
      for (int turn = 0; turn < SHARE; turn++)
#pragma unroll
        for (int c = 0; c < 4; c++) sums[turn].at[c] += values[turn] * x[turn].at[c];
    });
#pragma unroll
    for (int turn = 0; turn < SHARE; turn++) {
      u32 row = i - lane_index() + turn * ROWS + lane_index() / SHARE;
      if (row >= a.rows || own >= columns) continue;
#pragma unroll
      for (int c = 0; c < 4; c++) v.finish(row, u64(row) * v.width + own + c, sums[turn].at[c]);
    }
  }
}

#define BLOCK(suffix, Layout, T)                                                                \
  KERNEL __launch_bounds__(256) block_product_##suffix##_##T(const GRID_CONSTANT Layout<T> a,   \
                                                             const Vectors<T> v, u32 columns) { \
    await_previous_kernel();                                                                    \
    columns > 4 ? block_product<4>(a, v, columns) : block_product<1>(a, v, columns);            \
  }
#define BLOCKS(suffix, Layout) BLOCK(suffix, Layout, f64) BLOCK(suffix, Layout, f32)
FOR_EACH_LAYOUT(BLOCKS)
