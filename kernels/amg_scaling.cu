// Diagonal scaling, and the profile of a matrix's rows.
#include "amg.cuh"

// Positive numbers are ordered as their bits are, so each field is a maximum that starts at 0.
struct DiagonalBits {
  u64 greatest, complement_of_least, has_gap;
};

KERNEL amg_diagonal_range(const f64* diagonal, const f64* row_maxima, u64 rows,
                          DiagonalBits* range) {
  u64 greatest = 0, complement = 0;
  for (u64 i = thread_index(); i < rows; i += thread_count()) {
    u64 bits = __double_as_longlong(fabs(diagonal[i]));
    greatest = max(greatest, bits);
    if (bits)
      complement = max(complement, ~bits);
    else if (row_maxima[i] > 0)
      range->has_gap = 1;
  }
  greatest = warp_max(greatest);
  complement = warp_max(complement);
  if (lane_index() != 0) return;
  raise_to(&range->greatest, greatest);
  raise_to(&range->complement_of_least, complement);
}

KERNEL amg_negate(const f64* values, u64 count, f64* negated) {
  if (thread_index() < count) negated[thread_index()] = -values[thread_index()];
}

// With no `finer` mass, a row's mass is its diagonal entry, or `stand_in` if that is zero.
KERNEL amg_weigh(CsrView<f64> a, CsrView<f32> r, u32 lanes_log2, const f64* finer, f64 stand_in,
                 f64* masses, f64* scale) {
  Team team(a.rows, lanes_log2);
  f64 mass = 0;
  team.for_each(r.starts, team.has_row && finer,
                [&](u32 at) { mass += f64(r.values[at]) * r.values[at] * finer[r.columns[at]]; });
  mass = min(team.sum(mass), 1.7976931348623157e308);
  if (!team.leads()) return;
  f64 diagonal = entry_of(a, team.row, team.row);
  if (!finer) mass = diagonal == 0 ? stand_in : diagonal;
  masses[team.row] = mass;
  scale[team.row] = 1 / sqrt(diagonal > NULL_PIVOT * mass ? diagonal : mass);
}

// Calls visit(row, position) for each entry. The whole block shares the rows that are too long.
template <class Visit>
DEVICE void for_each_entry(const u32* starts, u32 rows, u32 lanes_log2, Visit visit) {
  __shared__ u32 long_rows[THREADS], long_count;
  Team team(rows, lanes_log2);
  bool is_long = team.has_row && starts[team.row + 1] - starts[team.row] > 64 * team.lanes;
  team.for_each(starts, team.has_row && !is_long, [&](u32 at) { visit(team.row, at); });
  if (threadIdx.x == 0) long_count = 0;
  if (!__syncthreads_or(is_long)) return;
  if (is_long && team.leads()) long_rows[atomicAdd(&long_count, 1u)] = team.row;
  __syncthreads();
  for (u32 listed = 0; listed < long_count; listed++) {
    u32 i = long_rows[listed], end = starts[i + 1];
#pragma unroll 4
    for (u32 at = starts[i] + threadIdx.x; at < end; at += THREADS) visit(i, at);
  }
}

struct Survey {
  u32 wild, tight;
};

// Counting stops at `enough`, since all blocks add to the same word.
KERNEL amg_scale_matrix(CsrView<f64> a, u32 lanes_log2, const f64* scale, f64 factor, u32 enough,
                        f32* scaled, Survey* survey) {
  u32 tight = 0;
  for_each_entry(a.starts, a.rows, lanes_log2, [&](u32 i, u32 at) {
    u32 j = __ldg(a.columns + at);
    f32 entry = f32(__ldg(scale + i) * __ldg(scale + j) * __ldg(a.values + at) * factor);
    scaled[at] = entry;
    tight += j < i && fabsf(entry) > TIGHT;
    if (!(fabsf(entry) <= GREATEST_ENTRY)) survey->wild = 1;
  });
  tight = __reduce_add_sync(FULL_WARP, tight);
  if (lane_index() == 0 && tight && __ldcg(&survey->tight) < enough)
    atomicAdd(&survey->tight, tight);
}

KERNEL amg_scale_transfer(CsrView<f32> t, u32 lanes_log2, const f64* rows, const f64* cols,
                          f32* scaled) {
  for_each_entry(t.starts, t.rows, lanes_log2, [&](u32 i, u32 at) {
    f64 own = __ldg(rows + i), other = __ldg(cols + __ldg(t.columns + at));
    scaled[at] = f32(__ldg(t.values + at) * (t.rows < t.cols ? own / other : other / own));
  });
}

// As in `src/amg/drift.rs`.
constexpr f32 DRIFT_UNITS = 1024, DRIFT_LIMIT = 4096;

struct Profile {
  f32 size, shape, excess;
};

struct Drift {
  u64 shape_sum, excess_rise_sum, excess_fall_sum;
  u32 rise, fall, anchor_fall, padding;
};

constexpr f32 ANCHOR_EXCESS = -4;

// A hub shows only its size.
KERNEL amg_profile(CsrView<f64> a, u32 lanes_log2, u32 longest_plain, const f64* diagonal,
                   f64 negligible, Profile* profiles) {
  Team team(a.rows, lanes_log2);
  u32 i = team.row;
  f64 sum = 0, shape = 0;
  team.for_each(a.starts, team.has_row && a.starts[i + 1] - a.starts[i] <= longest_plain,
                [&](u32 at) {
                  u32 j = a.columns[at];
                  f64 entry = a.values[at];
                  sum += entry;
                  shape += j == i ? 0 : mix(j) & 2 ? entry : -entry;
                });
  sum = team.sum(sum);
  shape = team.sum(shape);
  if (!team.leads()) return;
  f64 unit = 1 / diagonal[i];
  profiles[i] = {f32(log2(diagonal[i])), f32(shape * unit),
                 log2f(f32(fabs(sum) * unit + negligible))};
}

KERNEL amg_drift(const Profile* from, const Profile* to, u64 rows, Drift* drift) {
  auto units = [](f32 change) { return u32(fmaxf(fminf(change, DRIFT_LIMIT), 0) * DRIFT_UNITS); };
  auto offset = [](f32 change) { return u32((change + DRIFT_LIMIT) * DRIFT_UNITS); };
  Drift own = {};
  for (u64 i = thread_index(); i < rows; i += thread_count()) {
    own.shape_sum += units(fabsf(to[i].shape - from[i].shape));
    own.excess_rise_sum += units(to[i].excess - from[i].excess);
    own.excess_fall_sum += units(from[i].excess - to[i].excess);
    own.rise = max(own.rise, offset(to[i].size - from[i].size));
    own.fall = max(own.fall, offset(from[i].size - to[i].size));
    if (from[i].excess > ANCHOR_EXCESS)
      own.anchor_fall = max(own.anchor_fall, units(from[i].excess - to[i].excess));
  }
  own = {block_sum(own.shape_sum),
         block_sum(own.excess_rise_sum),
         block_sum(own.excess_fall_sum),
         warp_max(own.rise),
         warp_max(own.fall),
         warp_max(own.anchor_fall)};
  if (lane_index() != 0) return;
  raise_to(&drift->rise, own.rise);
  raise_to(&drift->fall, own.fall);
  raise_to(&drift->anchor_fall, own.anchor_fall);
  if (threadIdx.x != 0) return;
  atomicAdd(&drift->shape_sum, own.shape_sum);
  atomicAdd(&drift->excess_rise_sum, own.excess_rise_sum);
  atomicAdd(&drift->excess_fall_sum, own.excess_fall_sum);
}
