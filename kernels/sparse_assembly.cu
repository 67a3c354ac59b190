// Checking a user's arrays, and bringing them to canonical CSR. The host's side is
// `src/sparse/{input,assembly,pattern}.rs`.
#include "sparse_entries.cuh"

DEVICE void note_position(u32* first, u64 at) {
  if (at < *first) atomicMin(first, u32(at));
}

// Takes `base` off each index, which comes from `floats` if there are any. A bad one stays.
KERNEL matrix_rebase_indices(u32* indices, const f64* floats, u64 n, u32 base, u32 bound,
                             u32* first_bad) {
  u64 at = thread_index();
  if (at >= n) return;
  f64 index = (floats ? floats[at] : f64(i32(indices[at]))) - base;
  if (!(index >= 0 && index < bound && index == trunc(index))) return note_position(first_bad, at);
  if (floats || base) indices[at] = u32(index);
}

KERNEL matrix_check_starts(const u32* starts, u64 rows, u64 entries, u32* first_bad) {
  u64 i = thread_index();
  if (i > rows) return;
  bool rises = i ? starts[i] >= starts[i - 1] : starts[i] == 0;
  if (!rises || (i == rows && starts[i] != entries)) note_position(first_bad, i);
}

KERNEL matrix_find_non_finite(const f64* values, u64 n, u32* first) {
  if (u64 at = thread_index(); at < n && !isfinite(values[at])) note_position(first, at);
}

KERNEL matrix_find_unsorted_column(const u32* starts, const u32* columns, u32 rows, u32* first) {
  for_each_position(starts, rows, [&](u32 i, u32 k) {
    if (k > starts[i] && columns[k] <= columns[k - 1]) note_position(first, k);
  });
}

KERNEL matrix_find_unsorted_key(const u64* keys, u64 n, u32* first) {
  if (u64 k = thread_index(); k > 0 && k < n && keys[k] <= keys[k - 1]) note_position(first, k);
}

KERNEL matrix_expand_rows(const u32* starts, u32 rows, u32* row) {
  for_each_position(starts, rows, [&](u32 i, u32 k) { row[k] = i; });
}

KERNEL matrix_pack_keys(const u32* row, const u32* col, const u32* rank, u64 n, u64 cols,
                        u64* keys) {
  u64 k = thread_index();
  if (k < n) keys[k] = rank ? rank[row[k]] * cols + rank[col[k]] : row[k] * cols + col[k];
}

// The flag after the last key is set too, so that the last run has an end.
KERNEL matrix_flag_runs(const u64* keys, u64 n, u32* flags) {
  if (u64 k = thread_index(); k <= n) flags[k] = k == 0 || k == n || keys[k] != keys[k - 1];
}

KERNEL matrix_flag_nonzeros(const f64* values, u64 n, u32* flags) {
  if (u64 k = thread_index(); k < n) flags[k] = values[k] != 0;
}

// Entry k has the key keys[picks[k]], where a missing array stands for 0, 1, 2 and so on.
KERNEL matrix_unpack_keys(const u64* keys, const u32* picks, u64 entries, u64 rows, u64 cols,
                          u32* starts, u32* columns) {
  auto key = [&](u64 k) {
    u64 at = picks ? picks[k] : k;
    return keys ? keys[at] : at;
  };
  u64 i = thread_index(), first = 0;
  if (i < entries) columns[i] = u32(key(i) % cols);
  if (i > rows) return;
  for (u64 end = entries; first < end;) {
    u64 middle = (first + end) / 2;
    key(middle) < i* cols ? first = middle + 1 : end = middle;
  }
  starts[i] = u32(first);
}

// A thread sums a short run in order, and the whole warp a long one.
KERNEL matrix_sum_runs(const f64* values, const u32* sources, const u32* runs, u64 n, f64* sums) {
  u64 k = thread_index();
  u32 first = k < n ? runs[k] : 0, end = k < n ? runs[k + 1] : 0;
  auto add_up = [&](u32 from, u32 to, u32 stride) {
    f64 sum = 0;
#pragma unroll 4
    for (; from < to; from += stride) sum += values[sources[from]];
    return sum;
  };
  bool many = end - first > 256;
  f64 sum = many ? 0 : add_up(first, end, 1);
  for (u32 left = __ballot_sync(FULL_WARP, many); left; left &= left - 1) {
    int owner = __ffs(left) - 1;
    u32 from = __shfl_sync(FULL_WARP, first, owner), to = __shfl_sync(FULL_WARP, end, owner);
    f64 whole = warp_sum(add_up(from + lane_index(), to, WARP));
    if (lane_index() == owner) sum = whole;
  }
  if (k < n) sums[k] = sum;
}
