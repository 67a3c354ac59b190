// A whole round of CG with a diagonal preconditioner M in one kernel, for systems that fit on the
// chip. A block has its rows' entries in shared memory, and their elements of z = M r, p and d in
// registers. Waiting is what costs, so the blocks meet only once an iteration:
//
// - beta comes from a prediction of the next r.z, which the next meeting recomputes for alpha. That
//   converges as plain CG does (predict-and-recompute CG).
// - The blocks swap M A p as they meet, and each repeats the updates of z and p on its halo.
// - One thread, the clerk, tests each iteration while the others get on with the next. They add a
//   step to d only once it has passed.
#include "solver_meeting.cuh"
#include "solver_state.cuh"

// As in `src/solver/whole.rs`.
struct Whole {
  CsrView<f64> a;
  Deal deal;
  RowSizes sizes;
  const f64* row_scale;
  f64 factor;
  Columns b, start, out;
  Rule rule;
  Order order;
  State* state;
  Journal journal;
  // Between slices: the start, d, z and p.
  f64* vectors;
  Letter* mailboxes;
  u32 tag, opens, has_start, iterations;
};

// An iteration's sums: r.z, r.r, the same with scaled rows, p.q, z.q and q.Mq, where q = A p.
enum Sum { RHO, SQUARE, SCALED_SQUARE, CURVATURE, OVERLAP, CHANGE };

using Rows = f64[TURNS];

template <bool ALONE>
struct Block {
  const Whole& w;
  State& s;
  Share& share;
  Meetings<ALONE>& meetings;
  Journal journal;
  f64* halo_z;

  static DEVICE bool is_clerk() { return threadIdx.x == WORKERS; }

  template <class Use>
  DEVICE void for_halo(Use use) const {
    for (u32 at = threadIdx.x; !ALONE && at < share.halo; at += WHOLE_THREADS) use(at);
  }

  // Sets the block's copy of a vector, but for the barrier.
  DEVICE void spread(const Rows& values) {
    EACH_TURN meetings.publish(k, values[k]);
    if (!ALONE) meetings.meet({}, true, Add());
    EACH_TURN if (share.holds(k)) share.x[share.local_row(k)] = values[k];
    for_halo([&](u32 at) { share.x[share.count + at] = meetings.inbox[at]; });
  }

  // Sets r = b - A x, or b if there is no x, with its norms and the floor under them.
  DEVICE void measure(bool has_x, const Rows& x, Rows& r, Norms& norms) {
    constexpr int PARTS = 4;
    f64 parts[TURNS][PARTS], own[VALUES] = {}, units[PARTS];
    if (has_x) {
      spread(x);
      __syncthreads();
      share.multiply(r);
    }
    EACH_TURN {
      f64 size = share.holds(k) ? w.sizes.at(share.row(k)) : 1;
      f64 rounding = has_x ? w.rule.rounding * x[k] : 0;
      r[k] = share.holds(k) ? w.b.at(share.row(k), 0) - (has_x ? r[k] : 0) : 0;
      parts[k][0] = r[k], parts[k][1] = share.holds(k) ? r[k] / size : 0;
      parts[k][2] = rounding * size, parts[k][3] = rounding;
#pragma unroll
      for (int n = 0; n < PARTS; n++) own[n] = max(own[n], fabs(parts[k][n]));
    }
    const f64* totals = meetings.meet(own, false, Larger());
#pragma unroll
    for (int n = 0; n < PARTS; n++) {
      units[n] = unit_for(totals[n]), own[n] = 0;
      EACH_TURN own[n] += squared(parts[k][n] * units[n]);
    }
    totals = meetings.meet(own, false, Add());
    if (!is_clerk()) return;
    norms = {sqrt(totals[0]) / units[0], sqrt(totals[1]) / units[1]};
    s.figures.floor = {sqrt(totals[2]) / units[2], sqrt(totals[3]) / units[3]};
  }

  // Leaves the start's true residual in r.
  DEVICE void open(Rows& r) {
    Rows x = {};
    EACH_TURN if (w.has_start && share.holds(k)) {
      u32 i = share.row(k);
      x[k] = w.vectors[i] = w.start.values ? w.start.at(i, 0) : w.vectors[i];
    }
#pragma unroll 1
    for (u32 has_x = 0; has_x <= w.has_start; has_x++) {
      measure(has_x, x, r, has_x ? s.figures.start : s.figures.b);
    }
    if (!is_clerk()) return;
    if (!w.has_start) s.figures.start = s.figures.b;
    open_round(s, w.rule, w.order);
  }

  DEVICE void close(const Rows& d) {
    Rows x = {}, r;
    EACH_TURN if (share.holds(k)) {
      u32 i = share.row(k);
      x[k] = w.out.at(i, 0) = trial_value(s, w.rule, w.has_start ? w.vectors[i] : 0, d[k]);
    }
    measure(true, x, r, s.figures.trial);
  }

  // The clerk takes in a meeting's totals, whose residual a slice has already tested if it is
  // the first.
  DEVICE void judge(const f64* totals, bool tests, bool steps) {
    if (tests) end_iteration(s, journal, totals[SQUARE], totals[SCALED_SQUARE]);
    if (steps && s.running()) cg_direction(s, totals[RHO]);
    if (steps && s.running()) cg_step(s, journal, totals[CURVATURE], totals[CHANGE]);
  }

  // One slice. It has a meeting more than it has iterations, to test the last of them.
  DEVICE void iterate(const Rows& scales, Rows& d, Rows& z, Rows& p) {
    Rows diagonal = {}, weights = {}, untested = {}, q;
    EACH_TURN if (share.holds(k)) {
      diagonal[k] = 1 / scales[k];
      weights[k] = w.rule.strict ? s.weight / w.sizes.at(share.row(k)) : 0;
    }
    spread(z);
    for_halo([&](u32 at) { halo_z[at] = meetings.inbox[at]; });
    if (!w.opens) spread(p);
    const f64* totals = meetings.minutes.totals;
    bool running;
    for (u32 step = 0;; step++) {
      __syncthreads();
      if (is_clerk() && step > 0) judge(totals, step > 1, true);
      share.multiply(q);
      f64 own[VALUES] = {};
      EACH_TURN if (k < share.turns) {
        f64 change = scales[k] * q[k], r = diagonal[k] * z[k];
        meetings.publish(k, change);
        own[RHO] += r * z[k], own[SQUARE] += r * r, own[SCALED_SQUARE] += squared(weights[k] * r);
        own[CURVATURE] += p[k] * q[k], own[OVERLAP] += z[k] * q[k], own[CHANGE] += change * q[k];
        q[k] = change;
      }
      meetings.meet(own, true, Add());
      running = s.running();
      if (!running) break;
      EACH_TURN if (k < share.turns) d[k] += untested[k];
      if (step == w.iterations) break;
      f64 rho = totals[RHO], alpha = rho / totals[CURVATURE];
      f64 beta = max(0., (rho + alpha * (alpha * totals[CHANGE] - 2 * totals[OVERLAP])) / rho);
      EACH_TURN if (k < share.turns && share.holds(k)) {
        untested[k] = alpha * p[k], z[k] = fma(-alpha, q[k], z[k]);
        share.x[share.local_row(k)] = p[k] = fma(beta, p[k], z[k]);
      }
      for_halo([&](u32 at) {
        f64 &halo_p = share.x[share.count + at],
            fresh = fma(-alpha, meetings.inbox[at], halo_z[at]);
        halo_z[at] = fresh, halo_p = fma(beta, halo_p, fresh);
      });
    }
    __syncthreads();
    if (is_clerk() && running) judge(totals, true, false);
    __syncthreads();
  }

  DEVICE void run() {
    Rows scales = {}, d = {}, z = {}, p = {};
    f64* saved = w.vectors + w.a.rows;
    if (w.opens) open(z);
    if (!w.opens && is_clerk()) s = *w.state;
    __syncthreads();
    EACH_TURN if (share.holds(k)) {
      u32 i = share.row(k);
      scales[k] = w.row_scale ? w.row_scale[i] : w.factor;
      if (w.opens) {
        p[k] = z[k] = z[k] * s.c[SCALE] * scales[k];
      } else {
        d[k] = saved[3 * i], z[k] = saved[3 * i + 1], p[k] = saved[3 * i + 2];
      }
    }
    if (s.running()) iterate(scales, d, z, p);
    bool closes = !s.running();
    if (closes) close(d);
    EACH_TURN if (!closes && share.holds(k)) {
      u32 i = share.row(k);
      saved[3 * i] = d[k], saved[3 * i + 1] = z[k], saved[3 * i + 2] = p[k];
    }
    if (blockIdx.x > 0 || threadIdx.x < WORKERS) return;
    f64 condition = closes ? condition_of(journal.lanczos, s.figures.pulse.iterations) : 0;
    if (!is_clerk()) return;
    s.figures.condition = condition;
    take_pulse(s);
    *w.state = s;
  }
};

template <bool ALONE>
DEVICE void whole_cg(const Whole& w) {
  __shared__ State state;
  __shared__ Minutes minutes;
  Share share(w.a, w.deal);
  if (ALONE) {
    share.load(w.a, [](u32 j) { return j; });
  } else {
    HaloMap map = share.map_halo(w.a);
    map.list(share.halo_rows);
    share.load(w.a, [&](u32 j) {
      return j - share.first < share.count ? j - share.first : share.count + map.place_of(j);
    });
  }
  f64* halo_z = share.x + w.deal.rows_per_block + w.deal.halo;
  u32 set_size = Meetings<ALONE>::FOR_VALUES + w.a.rows;
  Meetings<ALONE> meetings = {share, minutes, w.mailboxes, set_size, w.tag, halo_z + w.deal.halo};
  Block<ALONE>{w, state, share, meetings, blockIdx.x == 0 ? w.journal : Journal{}, halo_z}.run();
}

KERNEL __launch_bounds__(WHOLE_THREADS, 1) solver_whole_block(const GRID_CONSTANT Whole w) {
  whole_cg<true>(w);
}

KERNEL __launch_bounds__(WHOLE_THREADS, 1) solver_whole_grid(const GRID_CONSTANT Whole w) {
  whole_cg<false>(w);
}

// Raises `most` to the entries and the halo of each block, given a deal with no room for either.
KERNEL __launch_bounds__(WHOLE_THREADS)
    solver_whole_survey(const CsrView<f64> a, const Deal deal, u32* most) {
  Share share(a, deal);
  share.map_halo(a);
  if (threadIdx.x == 0) atomicMax(most, share.entries), atomicMax(most + 1, share.halo);
}
