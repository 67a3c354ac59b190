// A copy of a table with each point's patch in one run. `src/spline/evaluate/cuda/stack.rs` says
// why.
#include "spline_point.cuh"

template <int WIDTH, class T>
DEVICE void stack(const T* coefficients, u64 count, u64 row_length, T* stacked) {
  u64 at = thread_index();
  Row<T, WIDTH> row;
#pragma unroll
  for (int j = 0; j < WIDTH; j++) {
    row.at[j] = at + j * row_length < count ? coefficients[at + j * row_length] : 0;
  }
  if (at < count) reinterpret_cast<Row<T, WIDTH>*>(stacked)[at] = row;
}

#define STACK(T)                                                                              \
  KERNEL spline_stack_##T(const T* table, u64 count, u64 row_length, u32 width, T* stacked) { \
    width == 2 ? stack<2>(table, count, row_length, stacked)                                  \
               : stack<4>(table, count, row_length, stacked);                                 \
  }
STACK(f32)
STACK(f64)
