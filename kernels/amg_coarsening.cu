// Strength, the splitting into coarse and fine points, and interpolation.
#include "amg_row_sum.cuh"

// A point's state, as in `src/amg/cpu/coarsening.rs`.
constexpr u32 FINE = 0, COARSE = 1u << 30, ISOLATED = 1u << 31;

DEVICE bool is_undecided(u32 state) { return FINE < state && state < COARSE; }
DEVICE bool is_coarse(u32 state) { return FINE < state && state < ISOLATED; }

// What an entry is. A foreign one couples two components of a system.
constexpr u8 FOREIGN_LINK = 0, WEAK_LINK = 1, STRONG_LINK = 2;

// As in `src/amg/cuda/coarsening.rs`.
struct Graph {
  CsrView<f64> a;
  // Set only in rows that are not isolated.
  u8* links;
  u32* states;
  const u8* components;
  u32 cycle, lanes_log2;

  DEVICE u32 component(u32 i) const {
    return components ? components[i] : cycle == 1 ? 0 : i % cycle;
  }

  DEVICE u32 state_of(const Team& team) const { return team.has_row ? states[team.row] : ISOLATED; }

  // Calls visit(position, column) for this lane's share of the row's strong entries.
  template <class Visit>
  DEVICE void for_each_strong(const Team& team, bool wanted, Visit visit) const {
    team.for_each(a.starts, wanted, [&](u32 at) {
      u32 j = __ldg(a.columns + at);
      if (__ldg(links + at) == STRONG_LINK) visit(at, j);
    });
  }
};

KERNEL amg_find_strong(const Graph g, const f64* scale, u32 longest_plain) {
  Team team(g.a.rows, g.lanes_log2);
  u32 i = team.row, own = team.has_row ? g.component(i) : 0;
  bool plain = team.has_row && g.a.starts[i + 1] - g.a.starts[i] <= longest_plain;
  f64 diagonal = 0, others = 0, least = 0, own_scale = plain ? scale[i] : 0;
  team.for_each(g.a.starts, plain, [&](u32 at) {
    u32 j = g.a.columns[at];
    f64 entry = g.a.values[at];
    diagonal += j == i ? entry : 0;
    others += j == i ? 0 : fabs(entry);
    if (g.component(j) == own) least = min(least, entry);
  });
  diagonal = team.sum(diagonal);
  others = team.sum(others);
  least = team.least(least);
  bool null = diagonal * own_scale * own_scale < 0.5;
  bool isolated = null || least == 0 || others < DOMINANT * diagonal;
  if (isolated && team.leads()) atomicOr(g.states + i, ISOLATED);
  team.for_each(g.a.starts, !isolated, [&](u32 at) {
    u32 j = g.a.columns[at];
    bool native = g.component(j) == own, strong = native && g.a.values[at] <= STRONG * least;
    g.links[at] = strong ? STRONG_LINK : native ? WEAK_LINK : FOREIGN_LINK;
    if (strong) atomicAdd(g.states + j, 1u);
  });
}

// Of two undecided neighbours, the lower in rank is beaten for this round.
KERNEL amg_contest(const Graph g, u8* beaten, u32 round) {
  await_previous_kernel();
  Team team(g.a.rows, g.lanes_log2);
  u32 own = g.state_of(team);
  bool lost = false;
  g.for_each_strong(team, is_undecided(own), [&](u32, u32 j) {
    u32 other = g.states[j];
    if (!is_undecided(other)) return;
    if (other < own || (other == own && mix(j) < mix(team.row)))
      beaten[j] = u8(round);
    else
      lost = true;
  });
  if (lost) beaten[team.row] = u8(round);
}

// States change meanwhile, but never in a way that changes who wins.
KERNEL amg_decide(const Graph g, const u8* beaten, u32 round) {
  await_previous_kernel();
  Team team(g.a.rows, g.lanes_log2);
  bool open = is_undecided(g.state_of(team)), wins = open && beaten[team.row] != round;
  u32 winners = 0;
  g.for_each_strong(team, open && !wins,
                    [&](u32, u32 j) { winners += is_coarse(g.states[j]) & (beaten[j] != round); });
  winners = team.sum(winners);
  if (team.leads() && (wins || winners)) g.states[team.row] = wins ? COARSE : FINE;
}

// A fine point's direct list has its strong entries towards coarse points, which sum to `onward`.
// A coarse point's has itself. Both counts get a closing zero.
KERNEL amg_count_direct(const Graph g, u32* lengths, u32* coarse_flags, f64* onward) {
  Team team(g.a.rows, g.lanes_log2);
  u32 state = g.state_of(team), length = 0;
  f64 sum = 0;
  g.for_each_strong(team, state == FINE, [&](u32 at, u32 j) {
    if (!is_coarse(g.states[j])) return;
    length++;
    sum += g.a.values[at];
  });
  length = team.sum(length);
  sum = team.sum(sum);
  if (thread_index() == 0) lengths[g.a.rows] = coarse_flags[g.a.rows] = 0;
  if (!team.leads()) return;
  lengths[team.row] = length + is_coarse(state);
  coarse_flags[team.row] = is_coarse(state);
  onward[team.row] = sum;
}

// Each list has coarse numbers, and shares that sum to 1.
KERNEL amg_fill_direct(const Graph g, const u32* starts, const u32* numbers, const f64* onward,
                       u32* columns, f32* shares, u8* coarse_components) {
  Team team(g.a.rows, g.lanes_log2);
  u32 i = team.row, state = g.state_of(team), own_length = 0;
  g.for_each_strong(team, state == FINE, [&](u32, u32 j) { own_length += is_coarse(g.states[j]); });
  u32 place = team.sum_before(own_length) + (team.has_row ? starts[i] : 0);
  g.for_each_strong(team, own_length > 0, [&](u32 at, u32 j) {
    if (!is_coarse(g.states[j])) return;
    columns[place] = numbers[j];
    shares[place++] = f32(g.a.values[at] / onward[i]);
  });
  if (!team.leads() || !is_coarse(state)) return;
  columns[place] = numbers[i];
  shares[place] = 1;
  if (coarse_components) coarse_components[numbers[i]] = u8(g.component(i));
}

// Orders weights by size, and those within rounding of each other by a hash.
DEVICE u32 merit(u32 column, f64 share) {
  return ((__float_as_uint(f32(share)) + 0x800) & ~0xfffu) | (mix(column) & 0xfff);
}

// Takes the best of the sums out of the table, and gives it to every lane. Its share may be 0.
DEVICE f64 take_best(RowSum<true>& sum, f64 unit, u32& column) {
  u32 best = 0, best_at = 0;
  for (u32 at = lane_index(); at < sum.count; at += WARP) {
    f64 share = sum.sums[at] * unit;
    u32 own = share > 0 ? merit(sum.columns[at], share) : 0;
    if (own > best) best = own, best_at = at;
  }
  u32 overall = __reduce_max_sync(FULL_WARP, best);
  if (overall == 0) return 0;
  best_at = __reduce_min_sync(FULL_WARP, best == overall ? best_at : NO_INDEX);
  column = sum.columns[best_at];
  f64 share = sum.sums[best_at] * unit;
  __syncwarp();
  if (lane_index() == 0) sum.sums[best_at] = 0;
  __syncwarp();
  return share;
}

// Rows of the result start WEIGHTS apart. Candidates that find the table full are left out.
KERNEL __launch_bounds__(128)
    amg_interpolate(const Graph g, const CsrView<f32> direct, const f64* onward, u32 rows_per_warp,
                    u32 most_slots, u32* lengths, u32* columns, f32* weights) {
  u32 row = row_of_lane(g.a.rows, rows_per_warp),
      state = row != NO_INDEX ? g.states[row] : ISOLATED;
  u32 own_first = state == FINE ? g.a.starts[row] : 0, own_length = is_coarse(state);
  u32 own_end = state == FINE ? g.a.starts[row + 1] : 0;
  if (is_coarse(state)) {
    columns[u64(row) * WEIGHTS] = direct.columns[direct.starts[row]];
    weights[u64(row) * WEIGHTS] = 1;
  }
  RowSum<true> sum(most_slots, 0);
  for_each_lane(state == FINE, [&](int lane) {
    u32 first = __shfl_sync(FULL_WARP, own_first, lane),
        end = __shfl_sync(FULL_WARP, own_end, lane);
    f64 diagonal = 0, passed = 0;
    for (u32 chunk = first; chunk < end; chunk += WARP) {
      u32 at = min(chunk + lane_index(), end - 1), k = __ldg(g.a.columns + at);
      u8 link = chunk + lane_index() < end ? __ldg(g.links + at) : FOREIGN_LINK;
      f64 entry = __ldg(g.a.values + at), further = link == STRONG_LINK ? __ldg(onward + k) : 0;
      u32 other = __ldg(g.states + k);
      Term term = link == STRONG_LINK ? Term::of(direct, k, entry) : Term{};
      if (link == FOREIGN_LINK || other >= ISOLATED) {
        term.factor = 0;
      } else if (link == WEAK_LINK) {
        diagonal += entry;
      } else if (other == FINE) {
        f64 share = entry / (further + entry);
        term.factor = share * further;
        diagonal += share * entry;
      }
      passed += term.factor;
      if (chunk == first) {
        u32 bound = end - first > WARP ? most_slots : __reduce_add_sync(FULL_WARP, term.length);
        sum.clear(slots_for(bound - bound / 3, most_slots));
      }
      sum.add(direct, term, [&](u32 more) { return sum.has_room(more); });
    }
    passed = warp_sum(passed);
    f64 total = -passed / warp_sum(diagonal), unit = 1 / passed, kept = 0, own_share = 0;
    if (!(total > 0 && total <= GREATEST_WEIGHT)) return;
    sum.compact();
    u32 length = 0, own_column = 0;
    for (u32 column; length < WEIGHTS; length++) {
      f64 share = take_best(sum, unit, column);
      if (share == 0) break;
      kept += share;
      if (lane_index() == length) own_share = share, own_column = column;
    }
    u64 place = u64(__shfl_sync(FULL_WARP, row, lane)) * WEIGHTS + lane_index();
    if (lane_index() < length) {
      columns[place] = own_column;
      weights[place] = f32(own_share * (total / kept));
    }
    if (lane_index() == lane) own_length = length;
  });
  if (row != NO_INDEX) lengths[row] = own_length;
  if (thread_index() == 0) lengths[g.a.rows] = 0;
}
