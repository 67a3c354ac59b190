// What a fit needs of each axis: knots, their index, and the factors of a banded matrix.
// `src/spline/fit/mod.rs` gives the method.
#include "spline_plan.cuh"

enum Stage : i32 { RESET, KNOTS, INDEX, COLLOCATE, FACTOR, REACH };

struct Plans {
  AxisPlan of[MOST_AXES];
};

constexpr int FACTOR_SEGMENT = 64;
// With one block there are threads to spare, and the time is that of the longest chain.
constexpr int SHORT_SEGMENT = 4;
// For each diagonal.
constexpr int FACTOR_WARM_UP = 64;
// Up to cubics the matrix is a dominant tridiagonal one in another basis, so each row forgets at
// least three quarters.
constexpr int TRIDIAGONAL_WARM_UP = 32;
constexpr int MOST_REACH = 1 << 14;

// One axis' share of the work, and of the memory.
struct AxisWork {
  const AxisPlan& plan;
  f64* knots;
  u32* buckets;
  // For each row, `band + 1` numbers going forward; then as many going back; then the matrix.
  f64* factors;
  AxisFacts* facts;

  DEVICE bool descends() const { return plan.nodes > 1 && plan.source[1] < plan.source[0]; }
  DEVICE int last_node() const { return plan.nodes - (plan.period == 0); }

  // In ascending order, with one more a period after the first.
  DEVICE f64 node(int i) const {
    int given = i == plan.nodes ? 0 : i;
    f64 x = plan.source[descends() ? plan.nodes - 1 - given : given];
    return i == plan.nodes ? x + plan.period : x;
  }

  DEVICE f64 break_point(int i) const {
    if (i == 0 || plan.breaks == AT_NODES) return node(i);
    f64 before = node(i - 1), after = node(i);
    if (plan.breaks == HALFWAY) return (before + after) / 2;
    f64 low = before, high = after;
    for (int halving = 0; halving < 64; halving++) {
      f64 middle = (low + high) / 2;
      ((middle - before) / (after - before) > .5 ? high : low) = middle;
    }
    return high;
  }

  DEVICE f64 knot(int i) const {
    int k = plan.degree, last = last_node();
    if (plan.breaks == GIVEN) return plan.source[i];
    if (last == 0) return i ? nextafter(node(0), f64(INFINITY)) : node(0);
    if (i == plan.coefficients) return node(last);
    if (plan.periodic && k > 0) {
      int within = wrap(i - k, last);
      return break_point(within) + (i - k - within) / last * (node(last) - node(0));
    }
    return i <= k                  ? node(0)
           : i > plan.coefficients ? node(last)
                                   : break_point(i - k + plan.skipped);
  }

  DEVICE bool is_faulty(int i) const {
    if (i == plan.nodes) return plan.period != 0 && !(node(i) > node(i - 1));
    f64 x = plan.source[i], before = plan.source[max(i - 1, 0)];
    bool in_order = plan.breaks == GIVEN ? x >= before : descends() ? x < before : x > before;
    return !isfinite(x) || (i > 0 && !in_order);
  }

  DEVICE void reset() const {
    u32 knot_count = plan.coefficients + plan.degree + 1;
    *facts = {0, 0, 0, 0, ~0u, 0, 0, 0, knot_count, 0, plan.breaks != GIVEN && descends(), 0};
  }

  DEVICE void place_knot(int i) const {
    if (i <= plan.nodes && is_faulty(i)) atomicMin(&facts->fault, u32(i));
    if (i <= plan.coefficients + plan.degree) knots[i] = knot(i);
  }

  DEVICE void index(int i) const {
    int k = plan.degree, n = plan.coefficients, cells = n - k;
    f64 low = knots[k], high = knots[n];
    // The outermost cells often differ from the rest.
    f64 step = cells > 2 ? (knots[n - 1] - knots[k + 1]) / (cells - 2) : 0;
    f64 origin = knots[k + 1] - step;
    if (i == 0) facts->low = low, facts->high = high, facts->origin = origin, facts->step = step;
    if (i <= n + k && !(fabs(fma(f64(k - i), step, knots[i] - origin)) < plan.evenness * step)) {
      if (i <= (n + k) / 2) atomicMax(&facts->uneven_below, u32(i + 1));
      if (i >= (n + k) / 2) atomicMin(&facts->uneven_above, u32(i));
    }
    if (i < cells && knots[k + i] < knots[k + i + 1]) {
      if (knots[k + i] == low) facts->first_cell = i;
      if (knots[k + i + 1] == high) facts->last_cell = i;
    }
    if (i > plan.buckets) return;
    int cell = 0, last = cells - 1;
    while (cell < last) {
      int middle = (cell + last + 1) / 2;
      if (bucket_of(knots[k + middle], low, plan.buckets / (high - low), plan.buckets) < i) {
        cell = middle;
      } else {
        last = middle - 1;
      }
    }
    buckets[i] = cell;
  }

  DEVICE f64* matrix() const { return factors + u64(plan.rows) * 2 * (plan.band + 1); }

  DEVICE void collocate(int row) const {
    int k = plan.degree, band = plan.band, from_end = min(row, plan.rows - 1 - row);
    int at = max(0, min(row - plan.conditions, last_node())), order = 0;
    if (from_end > 0 && from_end <= plan.conditions) {
      order = plan.first_order + (from_end - 1) * plan.order_step;
    }
    int cell = max(0, min(at - plan.skipped, plan.coefficients - k - 1));
    f64 weights[MOST_WIDTH], largest = 0;
    basis<MOST_WIDTH - 1>(StoredKnots{knots + k + cell, node(at)}, k, order, weights);
    for (int j = 0; j <= k; j++) largest = fmax(largest, fabs(weights[j]));
    int first = cell - row - (plan.periodic ? k / 2 : 0);
    for (int offset = -band; offset <= band; offset++) {
      int j = offset - first;
      matrix()[u64(row) * (2 * band + 1) + band + offset] =
          j < 0 || j > k ? 0 : weights[j] / (order ? largest : 1);
    }
  }

  // Crout's elimination of one segment of rows. It forgets where it began, so it may begin a little
  // before the segment, and on a periodic axis it goes round to get there.
  template <int BAND>
  DEVICE void factor(int start, int end) const {
    constexpr int WIDTH = 2 * BAND + 1;
    int early = BAND == 2 ? TRIDIAGONAL_WARM_UP : FACTOR_WARM_UP * BAND;
    if (!plan.periodic) early = min(early, start);
    const f64 *first = matrix(), *past = first + u64(plan.rows) * WIDTH;
    const f64* entries = first + u64(wrap(start - early, plan.rows)) * WIDTH;
    f64 upper[BAND][BAND] = {}, a[WIDTH], next[WIDTH] = {}, scale;
    auto fetch = [&] {
#pragma unroll
      for (int j = 0; j < WIDTH; j++) a[j] = next[j], next[j] = entries[j];
      entries = entries + WIDTH == past ? first : entries + WIDTH;
    };
    auto eliminate = [&] {
      fetch();
#pragma unroll
      for (int j = 0; j < BAND; j++) {
#pragma unroll
        for (int m = 0; m < BAND; m++) {
          a[j + 1 + m] -= a[j] * upper[j][m];
          if (j > 0) upper[j - 1][m] = upper[j][m];
        }
      }
      scale = 1 / a[BAND];
#pragma unroll
      for (int m = 0; m < BAND; m++) upper[BAND - 1][m] = a[BAND + 1 + m] * scale;
    };
    fetch();
#pragma unroll 2
    for (; early > 0; early--) eliminate();
    for (int row = start; row < end; row++) {
      eliminate();
      f64 *forward = factors + u64(row) * (BAND + 1),
          *backward = forward + u64(plan.rows) * (BAND + 1);
      forward[0] = scale, backward[0] = 1;
#pragma unroll
      for (int m = 0; m < BAND; m++) {
        forward[1 + m] = a[BAND - 1 - m] * scale;
        backward[1 + m] = upper[BAND - 1][m];
      }
    }
  }

  // How many steps of a sweep before this row still bear on its result.
  template <int BAND>
  DEVICE void measure_reach(int row, int direction) const {
    const f64* steps = factors + (direction < 0) * u64(plan.rows) * (BAND + 1);
    f64 bearing[BAND + 1] = {1};
    u32 reach = 0, most = plan.periodic
                              ? MOST_REACH
                              : min(MOST_REACH, direction > 0 ? row + 1 : plan.rows - row);
    for (f64 left = 1; left > plan.forgotten && reach < most; reach++) {
      const f64* step = steps + u64(row) * (BAND + 1);
      f64 own = bearing[0];
      left = 0;
#pragma unroll
      for (int m = 0; m < BAND; m++) left += fabs(bearing[m] = bearing[m + 1] - own * step[m + 1]);
      row -= direction;
      row = row < 0 ? plan.rows - 1 : row == plan.rows ? 0 : row;
    }
    if (reach + BAND > __ldcg(&facts->reach)) atomicMax(&facts->reach, reach + BAND);
    if (reach == MOST_REACH) facts->not_finite = 1;
  }

  template <int BAND, bool FACTORS>
  DEVICE void solve_stage(int stage, int i) const {
    int length = gridDim.x == 1 ? SHORT_SEGMENT : FACTOR_SEGMENT;
    if (FACTORS && stage == FACTOR && i <= (plan.rows - 1) / length)
      factor<BAND>(i * length, min((i + 1) * length, plan.rows));
    if (stage == REACH && plan.warms_up && i / 2 < plan.rows) {
      measure_reach<BAND>(i / 2, i % 2 ? -1 : 1);
    }
  }

  template <bool FACTORS>
  DEVICE void run(int stage, int i) const {
    if (stage == RESET && i == 0) reset();
    if (stage == KNOTS) place_knot(i);
    if (stage == INDEX) index(i);
    if (stage == COLLOCATE && plan.band && i < plan.rows) collocate(i);
    if (plan.band == 2) solve_stage<2, FACTORS>(stage, i);
    if (plan.band == 4) solve_stage<4, FACTORS>(stage, i);
    if (plan.band == 6) solve_stage<6, FACTORS>(stage, i);
  }
};

// A row of blocks for each axis. Each stage needs all of the one before, so only a launch with one
// block an axis may run several.
template <bool FACTORS>
DEVICE void prepare(const Plans& plans, f64* knots, u32* buckets, f64* factors, AxisFacts* facts,
                    i32 first_stage, i32 last_stage) {
  const AxisPlan& plan = plans.of[blockIdx.y];
  AxisWork work = {plan, knots + plan.first_knot, buckets + plan.first_bucket,
                   factors + plan.first_factor, facts + blockIdx.y};
  for (int stage = first_stage; stage <= last_stage; stage++) {
    for (u64 i = thread_index(); i <= 2 * plan.coefficients + 1; i += thread_count()) {
      work.run<FACTORS>(stage, i);
    }
    __syncthreads();
  }
}

#define PREPARE(name, factoring, blocks)                                                \
  KERNEL __launch_bounds__(256, blocks)                                                 \
      name(const __grid_constant__ Plans plans, f64* knots, u32* buckets, f64* factors, \
           AxisFacts* facts, i32 first_stage, i32 last_stage) {                         \
    prepare<factoring>(plans, knots, buckets, factors, facts, first_stage, last_stage); \
  }
PREPARE(spline_prepare_axes, true, 1)
// Factoring takes so many registers that a long axis does its other stages without it.
PREPARE(spline_prepare_axes_unfactored, false, 4)
