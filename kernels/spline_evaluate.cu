// A spline's values and derivatives at scattered points.
//
// A warp takes 32 points in two phases. First each lane locates one point, and leaves its weights
// in shared memory. Then groups of lanes take one point at a time and split the last axis, so that
// a row of coefficients is one request to the cache.
#include "spline_pchip.cuh"
#include "spline_point.cuh"

constexpr int THREADS = 128;
constexpr int MOST_DERIVATIVES = 16;
constexpr u64 NO_VALUE = ~0ull;

// One launch's derivatives. A point has a row of weights for each bit of each axis' `orders`.
struct Request {
  void* out;
  Census census;
  u64 components, out_stride;
  u32 derivatives, row_length, pitch, rounds, is_plain, padding;
  u32 orders[MOST_AXES];
  // For each derivative, a byte for each axis: its row of weights, or for pchip its order.
  u64 rows[MOST_DERIVATIVES];
};

// Writes a row for each order, and returns the end. Along a clamped axis derivatives are 0.
template <int WIDTH, class T, class Knots>
DEVICE T* write_weights(const Knots& knots, int degree, u32 orders, bool flat, int length, T* to) {
  for (; orders; orders &= orders - 1, to += length) {
    int order = __ffs(orders) - 1;
    if (flat && order) order = degree + 1;
    if constexpr (WIDTH > 0) {
      *reinterpret_cast<Row<T, lanes_for(WIDTH)>*>(to) = weights_of<WIDTH, T>(knots, order);
    } else {
      decltype(knots.unit()) weights[MOST_WIDTH];
      basis<MOST_WIDTH - 1>(knots, degree, order, weights);
#pragma unroll
      for (int j = 0; j < MOST_WIDTH; j++) {
        if (j <= degree) to[j] = weights[j];
      }
    }
  }
  return to;
}

// Phase one. Returns where the point's coefficients start. A RANK or WIDTH of 0 stands for any.
template <int RANK, int WIDTH, bool PLAIN, class T>
DEVICE u64 locate(const Axes& axes, const Request& request, const f64* xs, T* weights,
                  Verdict& verdict) {
  u64 offset = 0;
  int length = WIDTH ? lanes_for(WIDTH) : request.row_length;
#pragma unroll(RANK ? RANK : 1)
  for (int a = 0; a < (RANK ? RANK : axes.rank); a++) {
    const Axis& axis = axes.of[a];
    f64 x = xs[a];
    bool flat = verdict.admit(axes, a, x);
    int degree = WIDTH ? WIDTH - 1 : axis.degree;
    u32 orders = PLAIN ? 1 : request.orders[a];
    bool jumps = degree <= 1 || orders >> degree;
    int cell = with_knots<T, WIDTH>(axes, axis, x, jumps, [&](const auto& knots) {
      weights = write_weights<WIDTH>(knots, degree, orders, flat, length, weights);
    });
    offset += cell * axis.stride;
  }
  return offset;
}

DEVICE int row_of(u64 rows, int axis) { return u8(rows >> 8 * axis); }

template <class T, int RANK, int WIDTH, bool STACKED = false>
struct FixedStencil {
  static constexpr int AXES = RANK, SIDE = WIDTH, LANES = lanes_for(WIDTH);
  Sheet<T, RANK, WIDTH, STACKED> sheet;
  int part;

  DEVICE FixedStencil(const Axes& axes, const T* corner, int part)
      : sheet(axes, corner, min(part, WIDTH - 1)), part(part) {}

  DEVICE T contract(const Axes&, const T* weights, u64 rows, int) const {
    auto all = reinterpret_cast<const Row<T, LANES>*>(weights);
    Row<T, LANES> leading[RANK];
#pragma unroll
    for (int a = 0; a < RANK - 1; a++) leading[a] = all[row_of(rows, a)];
    return sheet.term(leading, all[row_of(rows, RANK - 1)].at[part]);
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

// Phase two, for the 32 points from `first` on. In each round a group of lanes takes one of them.
template <class Stencil, class T>
struct Turn {
  static constexpr int LANES = Stencil::LANES;
  const Axes& axes;
  const Request& request;
  const T *coefficients, *weights;
  u64 own_offset;
  u32 first, end;

  static DEVICE int part() { return lane_index() % LANES; }
  static DEVICE int owner_in(int round) { return round * (WARP / LANES) + lane_index() / LANES; }

  DEVICE T sum(const Stencil& stencil, int owner, u64 rows) const {
    T sum = stencil.contract(axes, weights + owner * request.pitch, rows, request.row_length);
#pragma unroll
    for (int step = LANES / 2; step; step /= 2) sum += __shfl_xor_sync(FULL_WARP, sum, step);
    return sum;
  }

  // Each lane keeps one round's value.
  DEVICE void write_values() const {
    constexpr u64 ROW_OF_EACH_AXIS = 0x0706050403020100;
    T kept = 0;
#pragma unroll(Stencil::AXES == 2 ? LANES : 1)
    for (int round = 0; round < LANES; round++) {
      u64 offset = __shfl_sync(FULL_WARP, own_offset, owner_in(round));
      Stencil stencil(axes, coefficients + (offset == NO_VALUE ? 0 : offset), part());
      T value = sum(stencil, owner_in(round), ROW_OF_EACH_AXIS);
      if (round == part()) kept = offset == NO_VALUE ? not_a_number<T>() : value;
    }
    u32 point = first + owner_in(part());
    if (point < end) static_cast<T*>(request.out)[point] = kept;
  }

  DEVICE void write_answers() const {
#pragma unroll(LANES == 2 ? 2 : 1)
    for (int round = 0; round < LANES; round++) {
      int owner = owner_in(round);
      u64 offset = __shfl_sync(FULL_WARP, own_offset, owner);
      const T* corner = coefficients + (offset == NO_VALUE ? 0 : offset);
      T* out = static_cast<T*>(request.out) + (first + owner) * request.out_stride;
      // The lanes take turns to keep a result, and then store together.
      T kept = 0, *place = nullptr;
      u32 turn = 0;
      auto store = [&] {
        if (place && first + owner < end) *place = offset == NO_VALUE ? not_a_number<T>() : kept;
        place = nullptr;
      };
#pragma unroll 1
      for (u32 component = 0; component < request.components; component++) {
        Stencil stencil(axes, corner + component, part());
#pragma unroll 1
        for (u32 q = 0; q < request.derivatives; q++) {
          T value = sum(stencil, owner, request.rows[q]);
          if (turn % LANES == part())
            kept = value, place = out + q * request.components + component;
          if (++turn % LANES == 0) store();
        }
      }
      store();
    }
  }
};

// A PLAIN request is for one value at each point, which takes under half the instructions.
template <class Stencil, bool PLAIN = false, class T>
DEVICE void evaluate(const Axes& axes, const T* __restrict__ coefficients, const Points& points,
                     const Request& request) {
  constexpr int RANK = Stencil::AXES;
  if constexpr (RANK > 1 && !PLAIN) {
    if (request.is_plain) return evaluate<Stencil, true>(axes, coefficients, points, request);
  }
  T* weights = dynamic_shared<T>() + warp_index() * WARP * request.pitch;
  int lane = lane_index();
  // A block keeps to one run of points, which after sorting share their coefficients.
  u32 first = blockIdx.x * request.rounds * blockDim.x + warp_index() * WARP;
  u32 end = min(points.count, first + request.rounds * blockDim.x);
  for (; first < end; first += blockDim.x) {
    f64 xs[RANK ? RANK : MOST_AXES];
    read_point<RANK>(points, axes.rank, min(first + lane, points.count - 1), xs);
    Verdict verdict;
    u64 own_offset = locate<RANK, Stencil::SIDE, PLAIN>(axes, request, xs,
                                                        weights + lane * request.pitch, verdict);
    if (!verdict.close(axes, request.census, first + lane, first + lane < end))
      own_offset = NO_VALUE;
    __syncwarp();
    Turn<Stencil, T> turn = {axes, request, coefficients, weights, own_offset, first, end};
    if constexpr (PLAIN) {
      turn.write_values();
    } else {
      turn.write_answers();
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
  f64 xs[MOST_AXES], pending[MOST_AXES][4];
  u32 index = exists ? thread_index() : 0;
  read_point<0>(points, axes.rank, index, xs);
  int rank = axes.rank, last = rank - 1;
  PchipCell cells[MOST_AXES];
  u64 offsets[MOST_AXES][4];
  Verdict verdict;
  for (int a = 0; a < rank; a++) {
    const Axis& axis = axes.of[a];
    flat |= verdict.admit(axes, a, xs[a]) && a == 0;
    int cell = find_cell(axes, axis, xs[a]);
    cells[a] = pchip_cell(axes, axis, cell, xs[a]);
    for (int j = 0; j < 4; j++) offsets[a][j] = pchip_node(axis, cell, j) * axis.stride;
  }
  bool has_value = verdict.close(axes, request.census, index, exists);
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
  EVALUATION(axes##rank##_degree3_stacked, T, evaluate<FixedStencil<T, rank, 4, true>>)

// `src/spline/evaluate/cuda/direct.rs` lists the same shapes.
// clang-format off
#define EVALUATIONS(T)                                            \
  FIXED(T, 2, 0) FIXED(T, 3, 0)                                   \
  FIXED(T, 1, 1) FIXED(T, 2, 1) FIXED(T, 3, 1) FIXED(T, 4, 1)     \
  FIXED(T, 1, 3) FIXED(T, 2, 3) FIXED(T, 3, 3) FIXED(T, 4, 3)     \
  FIXED(T, 2, 2) FIXED(T, 3, 2) FIXED(T, 2, 5) FIXED(T, 3, 5)       \
  STACKED(T, 2) STACKED(T, 3)                                     \
  EVALUATION(any_shape, T, evaluate<AnyStencil<T>>)               \
  EVALUATION(pchip, T, evaluate_pchip)
EVALUATIONS(f32)
EVALUATIONS(f64)
// clang-format on
