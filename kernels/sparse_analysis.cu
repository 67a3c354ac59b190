// What a canonical matrix reveals, and a better numbering for it. The host's side is
// `src/sparse/{survey,blocks,ordering}.rs`.
#include "sparse_entries.cuh"

// Every field but the counts only ever rises from zero. A least value is kept inverted.
struct Tally {
  u64 largest, least_row_maximum, first_non_finite, first_asymmetry;
  u64 longest_row, inexact, below, above;
  u64 positive_diagonals, negative_diagonals;
};

// Most values change nothing, and a cached read finds that out.
DEVICE void raise_to(u64* field, u64 value) {
  if (value > *field) atomicMax(field, value);
}

// Magnitudes order as their bits do, with NaN above all.
DEVICE u64 magnitude_bits(f64 value) { return u64(__double_as_longlong(value)) << 1 >> 1; }

DEVICE u64 inverted_place(const u32* order, u32 i, u32 j) {
  return ~(order ? u64(order[i]) << 32 | order[j] : u64(i) << 32 | j);
}

KERNEL matrix_survey_entries(CsrView<f64> a, const u32* order, f64* diagonal, u64* row_maxima,
                             Tally* tally) {
  u64 non_finite = 0, below = 0, above = 0;
  for_each_position(a.starts, a.rows, [&](u32 i, u32 k) {
    u32 j = a.columns[k];
    f64 value = a.values[k];
    if (i == j) diagonal[i] = value;
    if (i != j && value != 0) ((order ? order[j] < order[i] : j < i) ? below : above) = 1;
    if (!isfinite(value)) non_finite = max(non_finite, inverted_place(order, i, j));
    u32 peers = __match_any_sync(FULL_WARP, i);
    u64 most = magnitude_bits(value);
    for (int step = 1; step < WARP; step *= 2) {
      u64 later = __shfl_down_sync(FULL_WARP, most, step);
      if (peers >> lane_index() >> step) most = max(most, later);
    }
    if (!(peers & lanes_below())) atomicMax(row_maxima + i, most);
  });
  non_finite = warp_max(non_finite), below = warp_max(below), above = warp_max(above);
  if (lane_index()) return;
  raise_to(&tally->first_non_finite, non_finite);
  raise_to(&tally->below, below);
  raise_to(&tally->above, above);
}

KERNEL matrix_survey_rows(CsrView<f64> a, const f64* diagonal, const u64* row_maxima,
                          Tally* tally) {
  u64 largest = 0, least = 0, longest = 0, positive = 0, negative = 0;
  for (u64 i = thread_index(); i < a.rows; i += thread_count()) {
    largest = max(largest, row_maxima[i]);
    if (row_maxima[i]) least = max(least, ~row_maxima[i]);
    longest = max(longest, u64(a.starts[i + 1] - a.starts[i]));
    positive += diagonal[i] > 0;
    negative += diagonal[i] < 0;
  }
  largest = warp_max(largest), least = warp_max(least), longest = warp_max(longest);
  positive = warp_sum(positive), negative = warp_sum(negative);
  if (lane_index()) return;
  raise_to(&tally->largest, largest);
  raise_to(&tally->least_row_maximum, least);
  raise_to(&tally->longest_row, longest);
  if (positive) atomicAdd(&tally->positive_diagonals, positive);
  if (negative) atomicAdd(&tally->negative_diagonals, negative);
}

KERNEL matrix_survey_mirrors(CsrView<f64> a, const u32* order, const f64* row_maxima, f64 tolerance,
                             Tally* tally) {
  u64 first = 0, inexact = 0;
  for_each_position(a.starts, a.rows, [&](u32 i, u32 k) {
    u32 j = a.columns[k], end = a.starts[j + 1], at = seek_column(a.columns, a.starts[j], end, i);
    f64 gap = fabs(a.values[k] - (at < end && a.columns[at] == i ? a.values[at] : 0));
    if (gap == 0) return;
    inexact = 1;
    if (gap > tolerance * fmin(row_maxima[i], row_maxima[j]))
      first = max(first, inverted_place(order, i, j));
  });
  first = warp_max(first), inexact = warp_max(inexact);
  if (lane_index()) return;
  raise_to(&tally->first_asymmetry, first);
  raise_to(&tally->inexact, inexact);
}

// A warp counts the entries, and the blocks that they touch, in one sampled block row.
KERNEL matrix_count_blocks(const u32* starts, const u32* columns, u32 side, u64 nodes, u64 samples,
                           u32 most_entries, u32* counts) {
  u64 sample = thread_index() / WARP;
  if (sample >= samples) return;
  u32 top = u32(sample * nodes / samples) * side, blocks = 0;
  u32 entries = starts[top + side] - starts[top];
  if (entries > most_entries) return;
  for (u32 k = starts[top] + lane_index(); k < starts[top + side]; k += WARP) {
    u32 block = columns[k] / side, at;
    for (u32 i = top;; i++) {
      at = seek_column(columns, starts[i], starts[i + 1], block * side);
      if (at < starts[i + 1] && columns[at] / side == block) break;
    }
    blocks += at == k;
  }
  blocks = warp_sum(blocks);
  if (lane_index()) return;
  atomicAdd(counts, entries);
  atomicAdd(counts + 1, blocks);
}

// A matrix as a graph whose nodes are its blocks, with only the first few neighbours of each.
struct Graph {
  const u32* starts;
  const u32* columns;
  u32 nodes, side, most_neighbours, nodes_per_line;

  DEVICE u32 degree(u32 node) const {
    return min((starts[node * side + 1] - starts[node * side]) / side, most_neighbours);
  }
  DEVICE u32 neighbour(u32 node, u32 k) const {
    return columns[starts[node * side] + k * side] / side;
  }
};

// A warp counts its reads of x, and the cache lines that they touch, in one sampled slice.
KERNEL ordering_count_lines(Graph graph, const u32* order, const u32* rank, u64 samples,
                            u32* counts) {
  u64 sample = thread_index() / WARP;
  if (sample >= samples) return;
  u32 place = u32(sample * (graph.nodes / WARP) / samples) * WARP + lane_index();
  u32 node = order ? order[place * graph.side] / graph.side : place;
  u32 degree = graph.degree(node), lines = 0;
  for (u32 k = 0; __any_sync(FULL_WARP, k < degree); k++) {
    u32 j = k < degree ? graph.neighbour(node, k) : 0;
    u32 line = (rank ? rank[j * graph.side] / graph.side : j) / graph.nodes_per_line;
    u32 peers = __match_any_sync(FULL_WARP, k < degree ? line : NO_INDEX);
    lines += k < degree && !(peers & lanes_below());
  }
  degree = warp_sum(degree), lines = warp_sum(lines);
  if (lane_index()) return;
  atomicAdd(counts, degree);
  atomicAdd(counts + 1, lines);
}

DEVICE bool is_host(u32 cluster, u32 round) {
  return mix_bits(u64(round) << 32 | cluster) % 3 == 0;
}

KERNEL ordering_choose_hosts(Graph graph, const u32* clusters, u32 round, u64* choices) {
  u64 node = thread_index(), best = 0;
  if (node >= graph.nodes || is_host(clusters[node], round)) return;
  for (u32 k = 0, degree = graph.degree(node); k < degree; k++) {
    u32 other = clusters[graph.neighbour(node, k)];
    u64 lot = mix_bits(node << 32 | round << 16 | k) | 1;
    if (is_host(other, round)) best = max(best, lot << 32 | other);
  }
  raise_to(choices + clusters[node], best);
}

KERNEL ordering_join_hosts(const u32* order, u64 nodes, const u64* choices, u32* clusters,
                           u64* keys) {
  u64 place = thread_index();
  if (place >= nodes) return;
  u32& cluster = clusters[order[place]];
  if (u64 choice = choices[cluster]) cluster = u32(choice);
  keys[place] = cluster;
}

KERNEL ordering_expand_nodes(const u32* node_order, u64 rows, u32 side, u32* order, u32* rank) {
  u64 i = thread_index();
  if (i >= rows) return;
  order[i] = node_order[u32(i) / side] * side + u32(i) % side;
  rank[order[i]] = u32(i);
}
