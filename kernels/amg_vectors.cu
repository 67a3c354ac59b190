// Steps on vectors alone.
#include "amg.cuh"

KERNEL amg_noise(u64 count, f32* values) {
  u64 i = thread_index();
  if (i < count) values[i] = f32(i32(mix(u32(i) + 1))) / 2147483648.f;
}

// Each block's part of v·v and v·w.
KERNEL amg_lanczos_sums(const f32* v, const f32* w, u64 count, double2* partial_sums) {
  await_previous_kernel();
  f64 square = 0, energy = 0;
#pragma unroll 4
  for (u64 i = thread_index(); i < count; i += thread_count()) {
    square += f64(v[i]) * v[i];
    energy += f64(v[i]) * w[i];
  }
  double2 sums = {block_sum(square), block_sum(energy)};
  if (threadIdx.x == 0) partial_sums[blockIdx.x] = sums;
}

// It has the same grid, and every block adds up the parts for itself.
KERNEL amg_lanczos_next(const f32* __restrict__ v, const f32* __restrict__ w, u64 count,
                        const double2* partial_sums, u32 step, double2* coefficients,
                        f32* __restrict__ previous) {
  await_previous_kernel();
  double2 part = threadIdx.x < gridDim.x ? partial_sums[threadIdx.x] : double2{0, 0};
  f64 square = block_sum(part.x), energy = block_sum(part.y), norm = sqrt(square);
  if (thread_index() == 0) coefficients[step] = {energy / square, norm};
  f32 quotient = f32(energy / square), unit = f32(1 / norm);
  f32 back = step ? f32(norm / coefficients[step - 1].y) : 0;
#pragma unroll 4
  for (u64 i = thread_index(); i < count; i += thread_count())
    previous[i] = (w[i] - quotient * v[i]) * unit - (step ? back * previous[i] : 0);
}

constexpr int SCALED_PER_THREAD = 4;

KERNEL amg_scale_rows(const f32* __restrict__ by, const f32* x, u64 count, u32 width_log2, f32* y) {
  await_previous_kernel();
  u64 first = u64(blockIdx.x) * THREADS * SCALED_PER_THREAD + threadIdx.x;
  f32 values[SCALED_PER_THREAD];
#pragma unroll
  for (int k = 0; k < SCALED_PER_THREAD; k++) {
    u64 at = first + k * THREADS;
    if (at < count) values[k] = x[at] * by[at >> width_log2];
  }
#pragma unroll
  for (int k = 0; k < SCALED_PER_THREAD; k++)
    if (first + k * THREADS < count) y[first + k * THREADS] = values[k];
}
