// A spline's values, with a thread for each point. This takes the fewest instructions, and is the
// fastest way if a point has few coefficients, or shares them with its neighbours in the batch.
#include "spline_point.cuh"

template <int RANK, int WIDTH, bool STACKED, class T>
DEVICE void evaluate_point(const Axes& axes, const T* __restrict__ corner, const Points& points,
                           u32 point, const Census& census, u32 components, T* __restrict__ out) {
  bool exists = point < points.count;
  f64 xs[RANK];
  read_point<RANK>(points, RANK, min(point, points.count - 1), xs);
  Row<T, WIDTH> weights[RANK];
  Verdict verdict;
#pragma unroll
  for (int a = 0; a < RANK; a++) {
    verdict.admit(axes, a, xs[a]);
    auto weigh = [&](const auto& knots) { weights[a] = weights_of<WIDTH, T>(knots, 0); };
    u32 cell = with_knots<T, WIDTH>(axes, axes.of[a], xs[a], WIDTH <= 2, weigh);
    corner += cell * axes.of[a].stride;
  }
  bool has_value = verdict.close(axes, census, point, exists);
  if (!exists) return;
#pragma unroll 1
  for (u32 component = 0; component < components; component++) {
    T terms[WIDTH];
#pragma unroll
    for (int k = 0; k < WIDTH; k++) {
      Sheet<T, RANK, WIDTH, STACKED> sheet(axes, corner + component, k);
      terms[k] = sheet.term(weights, weights[RANK - 1].at[k]);
    }
#pragma unroll
    for (int step = WIDTH / 2; step; step /= 2) {
#pragma unroll
      for (int k = 0; k < step; k++) terms[k] += terms[k + step];
    }
    out[u64(point) * components + component] = has_value ? terms[0] : not_a_number<T>();
  }
}

// A block keeps to one run of points, which after sorting share their coefficients.
template <int RANK, int WIDTH, bool STACKED, class T>
DEVICE void evaluate_values(const Axes& axes, const T* coefficients, const Points& points,
                            const Census& census, u32 components, u32 rounds, T* out) {
  u32 first = blockIdx.x * rounds * blockDim.x,
      end = min(first + rounds * blockDim.x, points.count);
#pragma unroll 1
  for (; first < end; first += blockDim.x) {
    evaluate_point<RANK, WIDTH, STACKED>(axes, coefficients, points, first + threadIdx.x, census,
                                         components, out);
  }
}

// A tricubic needs more registers than a large block leaves it.
#define BOUNDS(rank, degree) \
  __launch_bounds__(rank + degree < 6 ? 512 : 128, rank + degree < 6 ? 2 : 6)
#define VALUES(T, rank, degree, stacked, suffix)                                                  \
  KERNEL BOUNDS(rank, degree) spline_values_axes##rank##_degree##degree##suffix##T(               \
      const __grid_constant__ Axes axes, const T* coefficients,                                   \
      const __grid_constant__ Points points, Census census, u32 components, u32 rounds, T* out) { \
    evaluate_values<rank, degree + 1, stacked>(axes, coefficients, points, census, components,    \
                                               rounds, out);                                      \
  }
#define PLAIN(T, rank, degree) VALUES(T, rank, degree, false, _)
#define STACKED(T, rank) VALUES(T, rank, 1, true, _stacked_)

// `src/spline/evaluate/cuda/direct.rs` lists the same shapes.
// clang-format off
#define ALL_VALUES(T)                             \
  PLAIN(T, 2, 0) PLAIN(T, 3, 0)                   \
  PLAIN(T, 1, 1) PLAIN(T, 2, 1) PLAIN(T, 3, 1)    \
  PLAIN(T, 1, 3) PLAIN(T, 2, 3) PLAIN(T, 3, 3)    \
  STACKED(T, 2) STACKED(T, 3)
ALL_VALUES(f32)
ALL_VALUES(f64)
// clang-format on
