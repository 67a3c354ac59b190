// One triangular solve along one axis of a table, and the checks of a table's values.
// `src/spline/fit/mod.rs` gives the method.
#include "spline_plan.cuh"

constexpr int THREADS = 64;
// The steps whose loads are in flight together.
constexpr int CHUNK = 16;

// A thread takes one segment of one line: y = scale x - sum of factor * earlier y.
template <int BAND, class T>
DEVICE void run_sweep(const Sweep& sweep, const AxisPlan& plan, const f64* __restrict__ factors,
                      AxisFacts* facts, const T* __restrict__ source, T* __restrict__ target) {
  struct Unit {
    u64 source, target;
    int start, length;
  };
  __shared__ Unit all_units[THREADS];
  __shared__ T all_tiles[THREADS][CHUNK + 1];
  Unit* units = all_units + warp_index() * WARP;
  auto tile = all_tiles + warp_index() * WARP;

  u64 lines = sweep.outer * sweep.inner, line = thread_index() % lines;
  int segment = min(thread_index() / lines, u64(sweep.segments)), lane = lane_index();
  u64 outer = line / sweep.inner, inner = line % sweep.inner;
  int done = segment * sweep.segment_length, direction = sweep.direction;
  Unit own = {outer * sweep.source_length * sweep.inner + inner,
              outer * sweep.target_length * sweep.inner + inner,
              direction > 0 ? done : sweep.target_length - 1 - done,
              min(sweep.segment_length, sweep.target_length - done)};
  units[lane] = own;
  __syncwarp();

  bool descends = facts->descends, narrow = sweep.inner < NARROW;
  auto load = [&](const Unit& unit, int step) {
    int at = source_of(sweep, plan, descends, unit.start + step * direction - sweep.shift);
    return at < 0 || step >= unit.length ? T(0) : source[unit.source + at * sweep.inner];
  };
  auto store = [&](const Unit& unit, int step, T value) {
    if (step < 0 || step >= unit.length) return;
    target[unit.target + (unit.start + step * direction) * sweep.inner] = value;
  };
  factors += (direction < 0) * u64(plan.rows) * (BAND + 1);
  f64 earlier[BAND + 1] = {};
  T trace = 0;
  int warm_up = (facts->reach + CHUNK - 1) / CHUNK * CHUNK;
  for (int first = -warm_up; first < sweep.segment_length; first += CHUNK) {
    T values[CHUNK];
    int column = lane % CHUNK, half = lane / CHUNK;
    if (narrow) {
#pragma unroll
      for (int j = 0; j < CHUNK; j++) values[j] = load(units[2 * j + half], first + column);
#pragma unroll
      for (int j = 0; j < CHUNK; j++) tile[2 * j + half][column] = values[j];
      __syncwarp();
#pragma unroll
      for (int j = 0; j < CHUNK; j++) values[j] = tile[lane][j];
    } else {
#pragma unroll
      for (int j = 0; j < CHUNK; j++) values[j] = load(own, first + j);
    }
    if constexpr (BAND > 0) {
#pragma unroll
      for (int j = 0; j < CHUNK; j++) {
        int row = own.start + (first + j) * direction - sweep.shift;
        row = plan.periodic ? wrap(row, plan.rows) : max(0, min(row, plan.rows - 1));
        const f64* step = factors + u64(row) * (BAND + 1);
        f64 y = step[0] * values[j];
#pragma unroll
        for (int m = BAND; m > 0; m--) y -= step[m] * earlier[m - 1], earlier[m] = earlier[m - 1];
        values[j] = earlier[0] = y;
        if (first + j < own.length) trace += 0 * values[j];
      }
    }
    if (narrow) {
#pragma unroll
      for (int j = 0; j < CHUNK; j++) tile[lane][j] = values[j];
      __syncwarp();
#pragma unroll
      for (int j = 0; j < CHUNK; j++) {
        store(units[2 * j + half], first + column, tile[2 * j + half][column]);
      }
      __syncwarp();
    } else {
#pragma unroll
      for (int j = 0; j < CHUNK; j++) store(own, first + j, values[j]);
    }
  }
  if (trace != trace) facts->not_finite = 1;
}

// The complement of the first position of each kind of fault, and the bits of the largest value.
struct Survey {
  u64 not_finite, open_seam, largest;
};

template <class T>
DEVICE void survey_values(const T* values, u64 count, Survey* survey) {
  f64 largest = 0;
  u64 fault = 0;
  for (u64 i = thread_index(); i < count; i += thread_count()) {
    f64 value = values[i];
    if (isfinite(value)) largest = fmax(largest, fabs(value));
    if (!isfinite(value)) fault = max(fault, ~i);
  }
  u64 bits = __double_as_longlong(largest);
  if (fault) atomicMax(&survey->not_finite, fault);
  if (bits > __ldcg(&survey->largest)) atomicMax(&survey->largest, bits);
}

// Compares the two ends of each line along a periodic axis.
template <class T>
DEVICE void survey_seam(const T* values, const Sweep& sweep, f64 tolerance, Survey* survey) {
  u64 line = thread_index(), length = sweep.source_length;
  if (line >= sweep.outer * sweep.inner) return;
  u64 first = line / sweep.inner * length * sweep.inner + line % sweep.inner;
  u64 last = first + (length - 1) * sweep.inner;
  f64 a = values[first], b = values[last];
  bool close = fabs(a - b) <= tolerance * __longlong_as_double(survey->largest);
  if (!(close || a == b || (a != a && b != b))) atomicMax(&survey->open_seam, ~last);
}

#define SWEEP(T, band)                                                              \
  KERNEL __launch_bounds__(THREADS)                                                 \
      spline_sweep_band##band##_##T(Sweep sweep, AxisPlan plan, const f64* factors, \
                                    AxisFacts* facts, const T* source, T* target) { \
    run_sweep<band>(sweep, plan, factors, facts, source, target);                   \
  }
// clang-format off
#define FITTING(T)                                                                              \
  SWEEP(T, 0) SWEEP(T, 2) SWEEP(T, 4) SWEEP(T, 6)                                               \
  KERNEL spline_survey_values_##T(const T* values, u64 count, Survey* survey) {                 \
    survey_values(values, count, survey);                                                       \
  }                                                                                             \
  KERNEL spline_survey_seam_##T(const T* values, Sweep sweep, f64 tolerance, Survey* survey) {  \
    survey_seam(values, sweep, tolerance, survey);                                              \
  }
FITTING(f32)
FITTING(f64)
// clang-format on
