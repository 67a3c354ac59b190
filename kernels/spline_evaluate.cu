// A spline's values and derivatives at scattered points.
//
// A warp takes 32 points in two phases. First each lane locates one point, and leaves its weights
// in shared memory. Then groups of lanes take one point at a time and split the last axis, so that
// a row of coefficients is one request to the cache.
#include "spline_pchip.cuh"

constexpr int THREADS = 128;
constexpr int MOST_DERIVATIVES = 16;
constexpr u64 NO_VALUE = ~0ull;

// One launch's derivatives. A point has a row of weights for each bit of each axis' `orders`.
struct Request {
  void* out;
  Tally* tally;
  // The points in tile order, each followed by its index, if `*is_sorted`.
  const u32* is_sorted;
  Points sorted;
  u64 first_point, components, out_stride;
  u32 derivatives, row_length, pitch, rounds;
  u32 orders[MOST_AXES];
  // For each derivative, a byte for each axis: its row of weights, or for pchip its order.
  u64 rows[MOST_DERIVATIVES];
};

template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Row {
  T at[N];
};

__host__ __device__ constexpr int lanes_for(int width) { return width > 4 ? 8 : width ? width : 4; }

// Writes a row for each order, and returns the end. Along a clamped axis derivatives are 0.
template <int WIDTH, class T, class Knots>
DEVICE T* write_weights(const Knots& knots, int degree, u32 orders, bool flat, int length, T* to) {
  constexpr int MOST = (WIDTH ? WIDTH : MOST_WIDTH) - 1;
  for (; orders; orders &= orders - 1, to += length) {
    int order = __ffs(orders) - 1;
    decltype(knots.unit()) weights[MOST + 1];
    basis<MOST>(knots, degree, flat && order ? degree + 1 : order, weights);
    if constexpr (WIDTH > 0) {
      Row<T, lanes_for(WIDTH)> row = {};
#pragma unroll
      for (int j = 0; j < WIDTH; j++) row.at[j] = weights[j];
      *reinterpret_cast<decltype(row)*>(to) = row;
    } else {
#pragma unroll
      for (int j = 0; j <= MOST; j++) {
        if (j <= degree) to[j] = weights[j];
      }
    }
  }
  return to;
}

// What the axes found out about one point.
struct Verdict {
  int outside_axis = -1;
  bool undefined = false;

  DEVICE void note(Standing standing, int axis) {
    undefined |= standing == UNDEFINED;
    if (standing == BEYOND && outside_axis < 0) outside_axis = axis;
  }

  // Counts the point if it is outside, and says whether it has a value.
  DEVICE bool close(const Axes& axes, const Request& request, u32 index, bool exists) const {
    int axis = exists && !undefined ? outside_axis : -1;
    count_outside(request.tally, request.first_point + index, axis);
    return !undefined && (axis < 0 || axes.outside >= CLAMP);
  }
};

// Phase one. Returns where the point's coefficients start. A RANK or WIDTH of 0 stands for any.
template <int RANK, int WIDTH, class T>
DEVICE u64 locate(const Axes& axes, const Request& request, const f64* xs, T* weights,
                  Verdict& verdict) {
  u64 offset = 0;
  int length = WIDTH ? lanes_for(WIDTH) : request.row_length;
#pragma unroll(RANK ? RANK : 1)
  for (int a = 0; a < (RANK ? RANK : axes.rank); a++) {
    const Axis& axis = axes.of[a];
    f64 x = xs[a], fraction;
    Standing standing = bring_inside(axis, axes.outside, x);
    verdict.note(standing, a);
    int degree = WIDTH ? WIDTH - 1 : axis.degree, cell;
    u32 orders = request.orders[a];
    bool flat = standing == BEYOND && axes.outside == CLAMP;
    if (find_even_cell(axis, x, degree <= 1 || orders >> degree, cell, fraction)) {
      EvenKnots<T> knots = {T(fraction), T(axis.steps_per_unit)};
      weights = write_weights<WIDTH>(knots, degree, orders, flat, length, weights);
    } else {
      cell = find_cell(axes, axis, x);
      StoredKnots knots = knots_around(axes, axis, cell, x);
      // A copy in registers lets the orders share their divisions.
      f64 held[2 * WIDTH + 1];
      if constexpr (WIDTH > 1) {
#pragma unroll
        for (int j = 0; j < 2 * WIDTH - 2; j++) held[j] = __ldg(knots.knots + j + 2 - WIDTH);
        knots.knots = held + WIDTH - 2;
      }
      weights = write_weights<WIDTH>(knots, degree, orders, flat, length, weights);
    }
    offset += cell * axis.stride;
  }
  return offset;
}

// Tables of degree 0 and 1 may hold NaN, which a weight of 0 must not pick up.
template <bool GUARDED, class T>
DEVICE T add_product(T sum, T weight, T value) {
  return GUARDED && weight == 0 ? sum : fma(weight, value, sum);
}

DEVICE int row_of(u64 rows, int axis) { return u8(rows >> 8 * axis); }

// One lane's coefficients for one point, held in registers for all its derivatives. In a STACKED
// table each coefficient is followed by the next three along the second-last axis.
template <class T, int RANK, int WIDTH, bool STACKED = false>
struct FixedStencil {
  static constexpr int AXES = RANK, SIDE = WIDTH, LANES = lanes_for(WIDTH);
  static __host__ __device__ constexpr int rows_after(int axes) {
    return axes ? WIDTH * rows_after(axes - 1) : 1;
  }
  static constexpr int ROWS = rows_after(RANK - 1);
  T held[ROWS];
  int part;

  template <int A>
  DEVICE void load_rows(const Axes& axes, const T* from, int row) {
    if constexpr (A == RANK - 1) {
      held[row] = __ldg(from);
    } else if constexpr (STACKED && A == RANK - 2) {
      Row<T, WIDTH> stack = *reinterpret_cast<const Row<T, WIDTH>*>(from);
#pragma unroll
      for (int j = 0; j < WIDTH; j++) held[row * WIDTH + j] = stack.at[j];
    } else {
#pragma unroll
      for (int j = 0; j < WIDTH; j++) {
        load_rows<A + 1>(axes, from + j * axes.of[A].stride, row * WIDTH + j);
      }
    }
  }

  DEVICE FixedStencil(const Axes& axes, const T* corner, int part) : part(part) {
    load_rows<0>(axes, corner + min(part, WIDTH - 1) * axes.of[RANK - 1].stride, 0);
  }

  template <int A>
  DEVICE T fold(const Row<T, LANES> (&weights)[RANK], int row) const {
    if constexpr (A == RANK - 1) {
      return held[row];
    } else {
      T sum = 0;
#pragma unroll
      for (int j = 0; j < WIDTH; j++) {
        sum = add_product<WIDTH <= 2>(sum, weights[A].at[j], fold<A + 1>(weights, row * WIDTH + j));
      }
      return sum;
    }
  }

  DEVICE T contract(const Axes&, const T* weights, u64 rows, int) const {
    auto all = reinterpret_cast<const Row<T, LANES>*>(weights);
    Row<T, LANES> leading[RANK];
#pragma unroll
    for (int a = 0; a < RANK - 1; a++) leading[a] = all[row_of(rows, a)];
    return add_product<WIDTH <= 2>(T(0), all[row_of(rows, RANK - 1)].at[part], fold<0>(leading, 0));
  }
};

// Any number of axes and any degrees. It reads the coefficients again for each derivative.
template <class T>
struct AnyStencil {
  static constexpr int AXES = 0, SIDE = 0, LANES = lanes_for(0);
  const T* corner;
  int part;

  DEVICE AnyStencil(const Axes&, const T* corner, int part) : corner(corner), part(part) {}

  // The sum over the LEFT axes before the last.
  template <int LEFT>
  DEVICE T fold(const Axes& axes, const T* weights, u64 rows, int length, const T* from) const {
    int a = int(axes.rank) - 1 - LEFT;
    if constexpr (LEFT == 0) {
      return __ldg(from);
    } else {
      const T* row = weights + row_of(rows, max(a, 0)) * length;
      int degree = a < 0 ? 0 : axes.of[a].degree;
      u64 stride = axes.of[max(a, 0)].stride;
      T sum = 0;
#pragma unroll(LEFT == 1 ? MOST_WIDTH : 1)
      for (int j = 0; j < MOST_WIDTH; j++) {
        if (LEFT > 1 && j > degree) break;
        T weight = j > degree ? 0 : a < 0 ? 1 : row[j];
        T inner = weight == 0 ? 0 : fold<LEFT - 1>(axes, weights, rows, length, from + j * stride);
        sum = fma(weight, inner, sum);
      }
      return sum;
    }
  }

  DEVICE T contract(const Axes& axes, const T* weights, u64 rows, int length) const {
    const Axis& last = axes.of[axes.rank - 1];
    const T* row = weights + row_of(rows, axes.rank - 1) * length;
    T sum = 0;
    for (int j = part; j <= last.degree; j += LANES) {
      const T* from = corner + j * last.stride;
      T inner = axes.rank <= 3 ? fold<2>(axes, weights, rows, length, from)
                               : fold<MOST_AXES - 1>(axes, weights, rows, length, from);
      sum = add_product<true>(sum, row[j], inner);
    }
    return sum;
  }
};

// Reads the `slot`th point in the order of the visit, and returns its index.
template <int RANK>
DEVICE u32 read_point(const Points& given, const Request& request, bool is_sorted, int rank,
                      u32 slot, f64* xs) {
  const Points& points = is_sorted ? request.sorted : given;
#pragma unroll
  for (int a = 0; a < (RANK ? RANK : MOST_AXES); a++) {
    if (RANK || a < rank) xs[a] = points.coordinate(a, slot);
  }
  return is_sorted ? u32(points.coordinate(RANK ? RANK : rank, slot)) : slot;
}

template <class Stencil, class T>
DEVICE void evaluate(const Axes& axes, const T* __restrict__ coefficients, const Points& points,
                     const Request& request) {
  constexpr int RANK = Stencil::AXES, LANES = Stencil::LANES, AT_ONCE = WARP / LANES;
  T* weights = dynamic_shared<T>() + warp_index() * WARP * request.pitch;
  int lane = lane_index(), part = lane % LANES;
  bool is_sorted = request.is_sorted && *request.is_sorted;
  // A block keeps to one run of points, which after sorting share their coefficients.
  u32 first = blockIdx.x * request.rounds * blockDim.x + warp_index() * WARP;
  u32 end = min(points.count, first + request.rounds * blockDim.x);
  for (; first < end; first += blockDim.x) {
    f64 xs[RANK ? RANK : MOST_AXES];
    u32 slot = min(first + lane, points.count - 1);
    u32 own_index = read_point<RANK>(points, request, is_sorted, axes.rank, slot, xs);
    Verdict verdict;
    u64 own_offset =
        locate<RANK, Stencil::SIDE>(axes, request, xs, weights + lane * request.pitch, verdict);
    if (!verdict.close(axes, request, own_index, first + lane < end)) own_offset = NO_VALUE;
    __syncwarp();
#pragma unroll(LANES == 2 ? 2 : 1)
    for (int round = 0; round < LANES; round++) {
      int owner = round * AT_ONCE + lane / LANES;
      u64 offset = __shfl_sync(FULL_WARP, own_offset, owner);
      u32 index = __shfl_sync(FULL_WARP, own_index, owner);
      const T* corner = coefficients + (offset == NO_VALUE ? 0 : offset);
      T* out = static_cast<T*>(request.out) + index * request.out_stride;
      // The lanes take turns to keep a result, and then store together.
      T kept = 0, *place = nullptr;
      u32 turn = 0;
      auto store = [&] {
        if (place && first + owner < end) *place = offset == NO_VALUE ? not_a_number<T>() : kept;
        place = nullptr;
      };
#pragma unroll 1
      for (u32 component = 0; component < request.components; component++) {
        Stencil stencil(axes, corner + component, part);
#pragma unroll 1
        for (u32 q = 0; q < request.derivatives; q++) {
          T sum = stencil.contract(axes, weights + owner * request.pitch, request.rows[q],
                                   request.row_length);
#pragma unroll
          for (int step = 1; step < LANES; step *= 2) sum += __shfl_xor_sync(FULL_WARP, sum, step);
          if (turn % LANES == part) kept = sum, place = out + q * request.components + component;
          if (++turn % LANES == 0) store();
        }
      }
      store();
    }
    __syncwarp();
  }
}

// A thread for each point. The last axis is interpolated first, as in SciPy, and each run of four
// results is folded into the axis before it.
template <class T>
DEVICE void evaluate_pchip(const Axes& axes, const T* coefficients, const Points& points,
                           const Request& request) {
  bool exists = thread_index() < points.count, flat = false;
  bool is_sorted = request.is_sorted && *request.is_sorted;
  f64 xs[MOST_AXES], pending[MOST_AXES][4];
  u32 slot = exists ? thread_index() : 0;
  u32 index = read_point<0>(points, request, is_sorted, axes.rank, slot, xs);
  int rank = axes.rank, last = rank - 1;
  PchipCell cells[MOST_AXES];
  u64 offsets[MOST_AXES][4];
  Verdict verdict;
  for (int a = 0; a < rank; a++) {
    const Axis& axis = axes.of[a];
    Standing standing = bring_inside(axis, axes.outside, xs[a]);
    verdict.note(standing, a);
    flat |= a == 0 && standing == BEYOND && axes.outside == CLAMP;
    int cell = find_cell(axes, axis, xs[a]);
    cells[a] = pchip_cell(axes, axis, cell, xs[a]);
    for (int j = 0; j < 4; j++) offsets[a][j] = pchip_node(axis, cell, j) * axis.stride;
  }
  bool has_value = verdict.close(axes, request, index, exists);
  T* out = static_cast<T*>(request.out) + index * request.out_stride;
  for (u32 component = 0; exists && component < request.components; component++) {
    for (int row = 0; row < 1 << 2 * last; row++) {
      const T* from = coefficients + component;
      for (int a = 0; a < last; a++) from += offsets[a][row >> 2 * (last - 1 - a) & 3];
      for (int j = 0; j < 4; j++) pending[last][j] = __ldg(from + offsets[last][j]);
      for (int a = last, digits = row; a > 0; a--, digits /= 4) {
        pending[a - 1][digits % 4] = pchip(cells[a], pending[a], 0);
        if (digits % 4 < 3) break;
      }
    }
    for (u32 q = 0; q < request.derivatives; q++) {
      int order = row_of(request.rows[q], 0);
      f64 value = flat && order ? 0 : pchip(cells[0], pending[0], order);
      out[q * request.components + component] = has_value ? T(value) : not_a_number<T>();
    }
  }
}

#define EVALUATION(name, T, ...)                                                        \
  KERNEL __launch_bounds__(THREADS) spline_##name##_##T(                                \
      const __grid_constant__ Axes axes, const T* __restrict__ coefficients,            \
      const __grid_constant__ Points points, const __grid_constant__ Request request) { \
    __VA_ARGS__(axes, coefficients, points, request);                                   \
  }
#define FIXED(T, rank, degree) \
  EVALUATION(axes##rank##_degree##degree, T, evaluate<FixedStencil<T, rank, degree + 1>>)
#define STACKED(T, rank) \
  EVALUATION(axes##rank##_stacked, T, evaluate<FixedStencil<T, rank, 4, true>>)

// `src/spline/evaluate/cuda.rs` lists the same shapes.
// clang-format off
#define EVALUATIONS(T)                                            \
  FIXED(T, 2, 0) FIXED(T, 3, 0)                                   \
  FIXED(T, 1, 1) FIXED(T, 2, 1) FIXED(T, 3, 1) FIXED(T, 4, 1)     \
  FIXED(T, 1, 3) FIXED(T, 2, 3) FIXED(T, 3, 3) FIXED(T, 4, 3)     \
  FIXED(T, 2, 5) FIXED(T, 3, 5)                                   \
  STACKED(T, 2) STACKED(T, 3)                                     \
  EVALUATION(any_shape, T, evaluate<AnyStencil<T>>)               \
  EVALUATION(pchip, T, evaluate_pchip)
EVALUATIONS(f32)
EVALUATIONS(f64)
// clang-format on
