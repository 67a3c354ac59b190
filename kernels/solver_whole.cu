// A whole round of CG with a diagonal preconditioner in one kernel, for systems that fit on the
// chip. A block owns a range of rows: their entries lie in its shared memory, and their elements
// of each vector in its registers.
//
// Blocks meet twice an iteration, at the two sums. They need no third meeting for p, since each
// publishes z and the old p before the sum that gives beta, and its neighbours form the new p.
#include "solver_state.cuh"
#include "sparse.cuh"

// As in `src/solver/whole.rs`.
constexpr int WHOLE_THREADS = 1024;
constexpr int ROWS_PER_THREAD = 2;
constexpr int MOST_WHOLE_BLOCKS = 160;
constexpr int VALUES = 4;

struct Whole {
  CsrView<f64> a;
  RowSizes sizes;
  const f64* row_scale;
  f64 factor;
  Columns b, start, out;
  Rule rule;
  Order order;
  State* state;
  Journal journal;
  // Between slices: the start, d, r and p.
  f64* vectors;
  double2* published;
  ulonglong2* mailboxes;
  u32 rows_per_block, lanes_log2, room, tag;
  u32 opens, has_start, iterations, unused;
};

struct Add {
  DEVICE f64 operator()(f64 a, f64 b) const { return a + b; }
};

struct Larger {
  DEVICE f64 operator()(f64 a, f64 b) const { return max(a, b); }
};

template <class Op>
DEVICE f64 fold_lanes(f64 value, int lanes, Op op) {
#pragma unroll
  for (int step = lanes / 2; step; step /= 2) {
    value = op(value, __shfl_xor_sync(FULL_WARP, value, step));
  }
  return value;
}

// Lanes `step` apart swap halves of their work, so two values cost the shuffles of one.
template <class Op>
DEVICE f64 fold_pair(f64 low, f64 high, int step, Op op) {
  bool upper = lane_index() & step;
  return op(upper ? high : low, __shfl_xor_sync(FULL_WARP, upper ? low : high, step));
}

// Each half of a value travels with the tag of its meeting, so no flag has to follow it.
DEVICE void post(ulonglong2* mailbox, f64 value, u32 tag) {
  u64 mark = u64(tag) << 32;
  __stcg(mailbox,
         make_ulonglong2(mark | u32(__double2loint(value)), mark | u32(__double2hiint(value))));
}

DEVICE ulonglong2 peek(const ulonglong2* mailbox) {
#ifdef __CUDA_ARCH__
  ulonglong2 letter;
  asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(letter.x), "=l"(letter.y)
               : "l"(mailbox)
               : "memory");
  return letter;
#else
  return __ldcv(mailbox);
#endif
}

template <class Op>
DEVICE f64 collect(const ulonglong2* mailboxes, u32 tag, Op op) {
  f64 total;
  bool complete;
  do {
    total = 0, complete = true;
    ulonglong2 letters[MOST_WHOLE_BLOCKS / WARP];
#pragma unroll
    for (int k = 0; k < MOST_WHOLE_BLOCKS / WARP; k++) {
      u32 block = k * WARP + lane_index();
      u64 zero = u64(tag) << 32;
      letters[k] = block < gridDim.x ? peek(mailboxes + block) : make_ulonglong2(zero, zero);
    }
#pragma unroll
    for (ulonglong2 letter : letters) {
      complete &= letter.x >> 32 == tag && letter.y >> 32 == tag;
      total = op(total, __hiloint2double(u32(letter.y), u32(letter.x)));
    }
  } while (!complete);
  return fold_lanes(total, WARP, op);
}

struct Shared {
  State state;
  f64 of_warps[VALUES][WARP], totals[VALUES];
};

template <bool ALONE>
struct Block {
  const Whole& w;
  Shared& shared;
  u32 first, count, tag;
  f64* own_p;
  const f64* values;
  const u32* columns;
  u32 begins[ROWS_PER_THREAD], ends[ROWS_PER_THREAD];

  DEVICE u32 local_row(int k) const { return (k * blockDim.x + threadIdx.x) >> w.lanes_log2; }
  DEVICE u32 lane_in_row() const { return threadIdx.x & ((1u << w.lanes_log2) - 1); }
  // The first of a row's lanes holds its elements. The others hold zeros.
  DEVICE bool holds(int k) const { return lane_in_row() == 0 && local_row(k) < count; }
  DEVICE u32 row(int k) const { return first + local_row(k); }

  DEVICE Block(const Whole& w, Shared& shared) : w(w), shared(shared), tag(w.tag) {
    first = blockIdx.x * w.rows_per_block, count = min(w.rows_per_block, w.a.rows - first);
    own_p = dynamic_shared<f64>();
    f64* near_values = own_p + w.rows_per_block;
    u32* near_columns = reinterpret_cast<u32*>(near_values + w.room);
    u32 base = w.a.starts[first], entries = w.a.starts[first + count] - base;
    bool fits = ALONE || entries <= w.room;
#pragma unroll 4
    for (u32 k = threadIdx.x; fits && k < entries; k += blockDim.x) {
      near_values[k] = __ldg(w.a.values + base + k),
      near_columns[k] = __ldg(w.a.columns + base + k);
    }
    values = fits ? near_values : w.a.values + base;
    columns = fits ? near_columns : w.a.columns + base;
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; k++) {
      bool inside = local_row(k) < count;
      begins[k] = inside ? w.a.starts[row(k)] - base + lane_in_row() : 0;
      ends[k] = inside ? w.a.starts[row(k) + 1] - base : 0;
    }
  }

  // Folds the first N values over the grid into `totals`, and has one thread a block act on them.
  // If it `publishes`, all blocks then see what the others wrote before.
  template <int N, class Op, class Then>
  DEVICE void meet(const f64 (&own)[VALUES], bool publishes, Op op, Then then) {
    constexpr int LANES = N > 2 ? WARP / 4 : WARP / 2;
    f64 value = N > 2 ? fold_pair(fold_pair(own[0], own[2], 16, op),
                                  fold_pair(own[1], own[3], 16, op), 8, op)
                      : fold_pair(own[0], own[1], 16, op);
    value = fold_lanes(value, LANES, op);
    if (lane_index() % LANES == 0) shared.of_warps[lane_index() / LANES][warp_index()] = value;
    __syncthreads();
    tag++;
    if (warp_index() < N) {
      bool present = lane_index() < blockDim.x / WARP;
      value = fold_lanes(present ? shared.of_warps[warp_index()][lane_index()] : 0, WARP, op);
      if (!ALONE) {
        // A block is at most one meeting ahead of another, so two sets of mailboxes are enough.
        ulonglong2* mailboxes = w.mailboxes + (tag % 2 * VALUES + warp_index()) * MOST_WHOLE_BLOCKS;
        if (publishes && threadIdx.x == 0) __threadfence();
        if (lane_index() == 0) post(mailboxes + blockIdx.x, value, tag);
        value = collect(mailboxes, tag, op);
      }
      if (lane_index() == 0) shared.totals[warp_index()] = value;
    }
    __syncthreads();
    if (threadIdx.x == 0) then(shared.totals);
    __syncthreads();
  }

  DEVICE void publish(int k, f64 z, f64 p) const {
    if (!ALONE && holds(k)) __stcg(w.published + row(k), make_double2(z, p));
  }

  // q = A p, where p = z + beta (the old p), and the blocks have met since they published those.
  DEVICE void multiply(const f64 (&p)[ROWS_PER_THREAD], f64 beta, f64 (&q)[ROWS_PER_THREAD]) const {
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; k++) {
      if (holds(k)) own_p[local_row(k)] = p[k];
    }
    __syncthreads();
    u32 lanes = 1u << w.lanes_log2;
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; k++) {
      f64 sum = 0;
      if (ALONE) {
#pragma unroll 2
        for (u32 at = begins[k]; at < ends[k]; at += lanes) sum += values[at] * own_p[columns[at]];
      } else {
        for (u32 at = begins[k]; at < ends[k]; at += 4 * lanes) {
          double2 pairs[4];
#pragma unroll
          for (int u = 0; u < 4; u++) {
            u32 j = at + u * lanes < ends[k] ? columns[at + u * lanes] : first;
            pairs[u] =
                j - first < count ? make_double2(own_p[j - first], 0) : __ldcg(w.published + j);
          }
#pragma unroll
          for (int u = 0; u < 4; u++) {
            if (at + u * lanes < ends[k])
              sum += values[at + u * lanes] * fma(beta, pairs[u].y, pairs[u].x);
          }
        }
      }
      for (u32 step = lanes / 2; step; step /= 2) sum += __shfl_xor_sync(FULL_WARP, sum, step);
      q[k] = holds(k) ? sum : 0;
    }
  }

  // Sets r = b - A x, or b if there is no x, with its norms and the floor under them.
  DEVICE void measure(bool has_x, const f64 (&x)[ROWS_PER_THREAD], f64 (&r)[ROWS_PER_THREAD],
                      Norms& norms) {
    f64 parts[ROWS_PER_THREAD][VALUES], own[VALUES] = {}, units[VALUES];
    if (has_x) {
#pragma unroll
      for (int k = 0; k < ROWS_PER_THREAD; k++) publish(k, x[k], 0);
      if (!ALONE) meet<1>(own, true, Add(), [](f64*) {});
      multiply(x, 0, r);
    }
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; k++) {
      f64 size = holds(k) ? w.sizes.at(row(k)) : 1, rounding = has_x ? w.rule.rounding * x[k] : 0;
      r[k] = holds(k) ? w.b.at(row(k), 0) - (has_x ? r[k] : 0) : 0;
      parts[k][0] = r[k], parts[k][1] = r[k] / size;
      parts[k][2] = rounding * size, parts[k][3] = rounding;
#pragma unroll
      for (int n = 0; n < VALUES; n++) own[n] = max(own[n], fabs(parts[k][n]));
    }
    meet<VALUES>(own, false, Larger(), [](f64*) {});
#pragma unroll
    for (int n = 0; n < VALUES; n++) {
      units[n] = unit_for(shared.totals[n]), own[n] = 0;
#pragma unroll
      for (int k = 0; k < ROWS_PER_THREAD; k++) own[n] += squared(parts[k][n] * units[n]);
    }
    meet<VALUES>(own, false, Add(), [&](f64* totals) {
      norms = {sqrt(totals[0]) / units[0], sqrt(totals[1]) / units[1]};
      shared.state.figures.floor = {sqrt(totals[2]) / units[2], sqrt(totals[3]) / units[3]};
    });
  }
};

#define EACH_ROW _Pragma("unroll") for (int k = 0; k < ROWS_PER_THREAD; k++)

template <bool ALONE>
DEVICE void whole_cg(const Whole& w) {
  __shared__ Shared shared;
  State& s = shared.state;
  Block<ALONE> block(w, shared);
  Journal journal = blockIdx.x == 0 ? w.journal : Journal{};
  f64 *starts = w.vectors, *saved = w.vectors + w.a.rows;
  f64 d[ROWS_PER_THREAD] = {}, r[ROWS_PER_THREAD] = {}, p[ROWS_PER_THREAD] = {};
  f64 q[ROWS_PER_THREAD] = {}, scales[ROWS_PER_THREAD] = {}, weights[ROWS_PER_THREAD] = {};

  if (w.opens) {
    block.measure(false, q, r, s.figures.b);
    EACH_ROW if (w.has_start && block.holds(k)) {
      u32 i = block.row(k);
      q[k] = starts[i] = w.start.values ? w.start.at(i, 0) : starts[i];
    }
    if (w.has_start) block.measure(true, q, r, s.figures.start);
    if (threadIdx.x == 0) {
      if (!w.has_start) s.figures.start = s.figures.b;
      open_round(s, w.rule, w.order);
    }
  } else if (threadIdx.x == 0) {
    s = *w.state;
  }
  __syncthreads();
  f64 own[VALUES] = {};
  EACH_ROW if (block.holds(k)) {
    u32 i = block.row(k);
    if (w.opens) {
      r[k] *= s.c[SCALE];
    } else {
      d[k] = saved[3 * i], r[k] = saved[3 * i + 1], p[k] = saved[3 * i + 2];
    }
    scales[k] = w.row_scale ? w.row_scale[i] : w.factor;
    weights[k] = w.rule.strict ? s.weight / w.sizes.at(i) : 0;
    own[0] += scales[k] * r[k] * r[k];
    block.publish(k, scales[k] * r[k], p[k]);
  }
  block.template meet<1>(own, true, Add(), [&](f64* totals) {
    if (w.opens && s.running()) cg_direction(s, totals[0]);
  });

  for (u32 left = w.iterations; left && s.running(); left--) {
    f64 beta = s.c[BETA];
    EACH_ROW p[k] = fma(beta, p[k], scales[k] * r[k]);
    block.multiply(p, beta, q);
    own[0] = own[1] = 0;
    EACH_ROW own[0] += p[k] * q[k], own[1] += q[k] * q[k];
    block.template meet<2>(own, false, Add(),
                           [&](f64* totals) { cg_step(s, journal, totals[0], totals[1]); });
    if (!s.running()) break;
    f64 alpha = s.c[ALPHA];
    own[0] = own[1] = own[2] = 0;
    EACH_ROW {
      r[k] -= alpha * q[k];
      f64 z = scales[k] * r[k];
      block.publish(k, z, p[k]);
      d[k] += alpha * p[k];
      own[0] += z * r[k], own[1] += r[k] * r[k], own[2] += squared(weights[k] * r[k]);
    }
    block.template meet<3>(own, true, Add(), [&](f64* totals) {
      end_iteration(s, journal, totals[1], totals[2]);
      if (s.running()) cg_direction(s, totals[0]);
    });
  }

  bool closes = !s.running();
  EACH_ROW {
    q[k] = 0;
    if (!block.holds(k)) continue;
    u32 i = block.row(k);
    if (closes) {
      q[k] = w.out.at(i, 0) = trial_value(s, w.rule, w.has_start ? starts[i] : 0, d[k]);
    } else {
      saved[3 * i] = d[k], saved[3 * i + 1] = r[k], saved[3 * i + 2] = p[k];
    }
  }
  if (closes) block.measure(true, q, r, s.figures.trial);
  if (thread_index() >= WARP) return;
  f64 condition = closes ? condition_of(journal.lanczos, s.figures.pulse.iterations) : 0;
  if (threadIdx.x == 0) {
    s.figures.condition = condition;
    take_pulse(s);
    *w.state = s;
  }
}

KERNEL __launch_bounds__(WHOLE_THREADS, 1) solver_whole_block(const GRID_CONSTANT Whole w) {
  whole_cg<true>(w);
}

KERNEL __launch_bounds__(WHOLE_THREADS, 1) solver_whole_grid(const GRID_CONSTANT Whole w) {
  whole_cg<false>(w);
}
