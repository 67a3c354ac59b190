// Transposes, and the Galerkin product R A P without any intermediate in global memory.
#include "amg_row_sum.cuh"

// Each entry draws a ticket: its place in its column, in no fixed order.
KERNEL amg_count_columns(const u32* columns, u64 entries, u32* counts, u32* tickets,
                         u32* too_long) {
  u64 at = thread_index();
  if (at >= entries) return;
  u32 ticket = atomicAdd(counts + columns[at], 1u);
  tickets[at] = ticket;
  if (ticket == LONGEST_COLUMN) *too_long = 1;
}

KERNEL amg_gather_columns(CsrView<f32> a, u32 lanes_log2, const u32* starts, const u32* tickets,
                          u32* unordered) {
  Team team(a.rows, lanes_log2);
  team.for_each(a.starts, team.has_row,
                [&](u32 at) { unordered[starts[a.columns[at]] + tickets[at]] = team.row; });
}

// An entry's true place comes after those of earlier rows.
KERNEL amg_order_columns(CsrView<f32> a, u32 lanes_log2, const u32* starts, const u32* unordered,
                         u32* columns, f32* values) {
  Team team(a.rows, lanes_log2);
  team.for_each(a.starts, team.has_row, [&](u32 at) {
    u32 first = starts[a.columns[at]], end = starts[a.columns[at] + 1], place = first;
#pragma unroll 8
    for (u32 other = first; other < end; other++) place += __ldg(unordered + other) < team.row;
    columns[place] = team.row;
    values[place] = a.values[at];
  });
}

// As in `src/amg/cuda/products.rs`.
struct Galerkin {
  CsrView<f32> r;
  CsrView<f64> a;
  CsrView<f32> p;
  u32 rows_per_warp;
  // The tables for a row of R A, and for the row of R A P.
  u32 restricted_slots, coarse_slots;
  // Rows up to this length belong to an earlier launch, with smaller tables.
  u32 longest_done;
};

struct Census {
  u64 entries;
  u32 longest, overflows;
};

// Adds up a row of R A, and passes it through P whenever its table is full, and at the end.
template <bool VALUES>
DEVICE bool sum_row(const Galerkin& g, u32 first, u32 end, RowSum<VALUES>& coarse) {
  RowSum<VALUES> restricted(g.restricted_slots + g.coarse_slots, g.coarse_slots);
  auto pass_on = [&] {
    restricted.compact();
    auto term_at = [&](u32 at) {
      if (at >= restricted.count) return Term{};
      return Term::of(g.p, restricted.columns[at], VALUES ? restricted.sums[at] : 0);
    };
    Term next = term_at(lane_index());
    for (u32 done = 0; done < restricted.count; done += WARP) {
      Term term = next;
      next = term_at(done + WARP + lane_index());
      // Once the rows are counted, each has a table that holds it.
      if (!coarse.add(g.p, term, [&](u32 more) { return VALUES || coarse.has_room(more); }))
        return false;
    }
    return true;
  };
  auto make_room = [&](u32 more) {
    if (restricted.has_room(more)) return true;
    if (!pass_on()) return false;
    restricted.clear(g.restricted_slots);
    return true;
  };
  restricted.clear(g.restricted_slots);
  for (u32 at = first + lane_index(); at - lane_index() < end; at += WARP) {
    Term term = at < end ? Term::of(g.a, g.r.columns[at], VALUES ? g.r.values[at] : 0) : Term{};
    if (!restricted.add(g.a, term, make_room)) return false;
  }
  return pass_on();
}

// Calls visit(lane, first, end) with the row of R of each lane that wants it.
template <class Visit>
DEVICE void for_each_restriction(const Galerkin& g, u32 row, bool wanted, Visit visit) {
  u32 first = wanted ? g.r.starts[row] : 0, end = wanted ? g.r.starts[row + 1] : 0;
  for_each_lane(wanted, [&](int lane) {
    visit(lane, __shfl_sync(FULL_WARP, first, lane), __shfl_sync(FULL_WARP, end, lane));
  });
}

// A row that overflows its table gets the length NO_INDEX, and a later launch takes only those.
KERNEL __launch_bounds__(128) amg_count_galerkin(const Galerkin g, u32* lengths, Census* census) {
  u32 row = row_of_lane(g.r.rows, g.rows_per_warp), length = 0;
  bool wanted = row != NO_INDEX && (g.longest_done == 0 || lengths[row] == NO_INDEX);
  RowSum<false> coarse(g.restricted_slots + g.coarse_slots, 0);
  for_each_restriction(g, row, wanted, [&](int lane, u32 first, u32 end) {
    coarse.clear(g.coarse_slots);
    bool fits = sum_row(g, first, end, coarse);
    if (lane_index() == lane) length = fits ? coarse.count : NO_INDEX;
  });
  if (wanted) lengths[row] = length;
  if (length == NO_INDEX) {
    raise_to(&census->overflows, g.coarse_slots);
    length = 0;
  }
  u32 sum = warp_sum(length), longest = warp_max(length);
  if (lane_index() == 0 && sum) {
    atomicAdd(&census->entries, u64(sum));
    raise_to(&census->longest, longest);
  }
}

KERNEL __launch_bounds__(128)
    amg_fill_galerkin(const Galerkin g, const u32* starts, u32* columns, f64* values) {
  u32 row = row_of_lane(g.r.rows, g.rows_per_warp);
  u32 own_start = row != NO_INDEX ? starts[row] : 0;
  u32 own_length = row != NO_INDEX ? starts[row + 1] - own_start : 0;
  bool wanted = own_length > g.longest_done && own_length <= g.coarse_slots - g.coarse_slots / 4;
  RowSum<true> coarse(g.restricted_slots + g.coarse_slots, 0);
  for_each_restriction(g, row, wanted, [&](int lane, u32 first, u32 end) {
    u32 start = __shfl_sync(FULL_WARP, own_start, lane);
    u32 length = __shfl_sync(FULL_WARP, own_length, lane);
    coarse.clear(slots_for(length, g.coarse_slots));
    sum_row(g, first, end, coarse);
    coarse.compact();
    if (lane_index() < 4) coarse.columns[length + lane_index()] = NO_INDEX;
    __syncwarp();
    for (u32 at = lane_index(); at < length; at += WARP) {
      u32 column = coarse.columns[at], place = start;
      for (u32 other = 0; other < length; other += 4) {
        uint4 four = *reinterpret_cast<const uint4*>(coarse.columns + other);
        place += (four.x < column) + (four.y < column) + (four.z < column) + (four.w < column);
      }
      columns[place] = column;
      values[place] = coarse.sums[at];
    }
  });
}

// From rows that start `width` apart to rows that follow each other.
KERNEL amg_pack_rows(const u32* starts, u32 rows, u32 width, const u32* spaced_columns,
                     const f32* spaced_values, u32* columns, f32* values) {
  u64 at = thread_index(), row = at / width;
  if (row >= rows) return;
  u32 place = starts[row] + u32(at - row * width);
  if (place >= starts[row + 1]) return;
  columns[place] = spaced_columns[at];
  values[place] = spaced_values[at];
}
