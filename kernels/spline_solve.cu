// Both sweeps along one axis of a table, for lines short enough to wait in shared memory between
// them. `src/spline/fit/mod.rs` gives the method.
#include "async_copy.cuh"
#include "spline_plan.cuh"

constexpr int MOST_THREADS = 576;

// One thread's way along a line: y = scale x - sum of factor * earlier y.
template <int BAND, int DIRECTION, class T>
struct Walk {
  // The steps whose loads are in flight together.
  static constexpr int CHUNK = BAND == 2 ? 4 : 2;
  T* line;
  int pitch;
  const f64* factors;
  f64 earlier[BAND] = {};

  template <int STEPS, bool KEEPS>
  DEVICE void take(int row) {
    T values[STEPS], *at = line + row * pitch;
    const f64* step = factors + row * (BAND + 1);
#pragma unroll
    for (int j = 0; j < STEPS; j++) values[j] = at[j * DIRECTION * pitch];
#pragma unroll
    for (int j = 0; j < STEPS; j++, step += DIRECTION * (BAND + 1)) {
      f64 y = DIRECTION > 0 ? __ldg(step) * values[j] : values[j];
#pragma unroll
      for (int m = BAND; m > 0; m--) {
        y -= __ldg(step + m) * earlier[m - 1];
        earlier[m - 1] = m > 1 ? earlier[max(m - 2, 0)] : y;
      }
      if (KEEPS) at[j * DIRECTION * pitch] = y;
    }
  }

  template <bool KEEPS>
  DEVICE void go(int row, int count) {
#pragma unroll 2
    for (; count >= CHUNK; count -= CHUNK, row += DIRECTION * CHUNK) take<CHUNK, KEEPS>(row);
#pragma unroll 1
    for (; count > 0; count--, row += DIRECTION) take<1, KEEPS>(row);
  }

  // Solves the rows from `start` to `end` in place. Every thread of the block calls this.
  DEVICE void solve(const AxisPlan& plan, int reach, int start, int end) {
    auto row_at = [&](int steps) { return DIRECTION > 0 ? steps : plan.rows - 1 - steps; };
    int before = DIRECTION > 0 ? start : plan.rows - end;
    int left = start >= end ? 0 : plan.periodic ? reach : min(reach, before);
    while (left > 0) {
      int from = wrap(before - left, plan.rows), count = min(left, plan.rows - from);
      go<false>(row_at(from), count);
      left -= count;
    }
    __syncthreads();
    go<true>(row_at(before), end - start);
    __syncthreads();
  }
};

// Shows `visit` each place on a block's lines, by the line, its start in the table and the
// position along it, so that a warp's places are close in memory.
template <class Visit>
DEVICE void for_each_place(const Sweep& sweep, int lines, const u64* starts, int length,
                           Visit visit) {
  int present = min(u64(lines), sweep.outer * sweep.inner - u64(blockIdx.x) * lines);
  bool narrow = sweep.inner < NARROW;
  int line = narrow ? warp_index() : threadIdx.x % lines;
  int first = narrow ? lane_index() : threadIdx.x / lines, step = narrow ? WARP : sweep.segments;
  for (; line < present; line += narrow ? blockDim.x / WARP : lines) {
    u64 start = starts[line];
#pragma unroll 4
    for (int position = first; position < length; position += step) visit(line, start, position);
  }
}

// A block has a thread for each segment of each of its lines.
template <int BAND, class T>
DEVICE void solve_lines(const Sweep& sweep, const AxisPlan& plan, const f64* factors,
                        AxisFacts* facts, const T* __restrict__ source, T* __restrict__ target) {
  __shared__ u64 sources[WARP], targets[WARP];
  T* tile = dynamic_shared<T>();
  int lines = blockDim.x / sweep.segments, pitch = lines + 1, reach = facts->reach;
  bool descends = facts->descends;
  if (threadIdx.x < lines) {
    u64 line = u64(blockIdx.x) * lines + threadIdx.x, inner = line % sweep.inner;
    sources[threadIdx.x] = (line - inner) * sweep.source_length + inner;
    targets[threadIdx.x] = (line - inner) * sweep.target_length + inner;
  }
  __syncthreads();
  if (plan.conditions || descends) {
    for_each_place(sweep, lines, sources, plan.rows, [&](int line, u64 start, int row) {
      int at = source_of(sweep, plan, descends, row);
      if (at < 0) tile[row * pitch + line] = 0;
      if (at >= 0) start_copy(tile + row * pitch + line, source + start + at * sweep.inner);
    });
  } else {
    for_each_place(sweep, lines, sources, plan.rows, [&](int line, u64 start, int row) {
      start_copy(tile + row * pitch + line, source + start + row * sweep.inner);
    });
  }
  await_copies();

  int own = threadIdx.x % lines, start = threadIdx.x / lines * sweep.segment_length;
  bool exists = u64(blockIdx.x) * lines + own < sweep.outer * sweep.inner;
  int end = exists ? min(start + sweep.segment_length, plan.rows) : start;
  Walk<BAND, 1, T>{tile + own, pitch, factors}.solve(plan, reach, start, end);
  factors += plan.rows * (BAND + 1);
  Walk<BAND, -1, T>{tile + own, pitch, factors}.solve(plan, reach, start, end);

  T trace = 0;
  for_each_place(sweep, lines, targets, sweep.target_length, [&](int line, u64 start, int at) {
    T value = tile[wrap(at - sweep.shift, plan.rows) * pitch + line];
    target[start + at * sweep.inner] = value;
    trace += 0 * value;
  });
  if (trace != trace) facts->not_finite = 1;
}

#define SOLVE(T, band)                                                              \
  KERNEL __launch_bounds__(MOST_THREADS, sizeof(T) == 4 && band == 2 ? 2 : 1)       \
      spline_solve_band##band##_##T(Sweep sweep, AxisPlan plan, const f64* factors, \
                                    AxisFacts* facts, const T* source, T* target) { \
    solve_lines<band>(sweep, plan, factors, facts, source, target);                 \
  }
// clang-format off
SOLVE(f32, 2) SOLVE(f32, 4) SOLVE(f32, 6)
SOLVE(f64, 2) SOLVE(f64, 4) SOLVE(f64, 6)
    // clang-format on
