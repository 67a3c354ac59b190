// One block's share of a matrix, which it keeps in shared memory.
//
// A block owns a range of rows. Its halo is the other rows that their entries refer to. A column
// is a place in the block's own copy of a vector, which has its rows and then its halo.
#pragma once

#include "sparse.cuh"

// As in `src/solver/deal.rs`. The last warp has no rows.
constexpr int WHOLE_THREADS = 512;
constexpr int WORKERS = WHOLE_THREADS - WARP;
constexpr int TURNS = 4;

#define EACH_TURN _Pragma("unroll") for (int k = 0; k < TURNS; k++)

// `entries` and `halo` are the most that any block has, padding included.
struct Deal {
  u32 rows_per_block, lanes_log2, entries, halo;
};

// Which rows are in the halo, and how many of those come before each word of that bitmap.
struct HaloMap {
  u32 *bits, *before;
  u32 words, size;

  DEVICE HaloMap(const CsrView<f64>& a, u32 first, u32 count, u32* memory) {
    words = (a.rows + 31) / 32, bits = memory, before = memory + words;
    for (u32 word = threadIdx.x; word < words; word += WHOLE_THREADS) bits[word] = 0;
    __syncthreads();
    u32 end = a.starts[first + count];
#pragma unroll 4
    for (u32 at = a.starts[first] + threadIdx.x; at < end; at += WHOLE_THREADS) {
      u32 j = __ldg(a.columns + at);
      if (j - first >= count) atomicOr(bits + j / 32, 1u << j % 32);
    }
    __syncthreads();
    u32 each = (words + WHOLE_THREADS - 1) / WHOLE_THREADS, found = 0;
    u32 from = threadIdx.x * each, to = min(from + each, words);
    for (u32 word = from; word < to; word++) found += __popc(bits[word]);
    found = block_exclusive_scan(found, size);
    for (u32 word = from; word < to; word++) before[word] = found, found += __popc(bits[word]);
    __syncthreads();
  }

  DEVICE u32 place_of(u32 j) const {
    return before[j / 32] + __popc(bits[j / 32] & ((1u << j % 32) - 1));
  }

  DEVICE void list(u32* rows) const {
    for (u32 word = threadIdx.x; word < words; word += WHOLE_THREADS) {
      u32 place = before[word];
      for (u32 left = bits[word]; left; left &= left - 1)
        rows[place++] = 32 * word + __ffs(left) - 1;
    }
  }
};

// In each of its turns a warp takes some rows, with a few lanes to a row. It stores their entries
// step by step, padded with zeros to the longest, so that its lanes read neighbouring words.
struct Share {
  u32 first, count, lanes_log2, entries, halo = 0;
  // Of this warp.
  u32 turns = 0, steps[TURNS], start;
  u16* columns;
  u32* halo_rows;
  f64 *values, *x;

  DEVICE u32 local_row(int k) const { return (k * WORKERS + threadIdx.x) >> lanes_log2; }
  DEVICE u32 lane_in_row() const { return threadIdx.x & ((1u << lanes_log2) - 1); }
  DEVICE u32 row(int k) const { return first + local_row(k); }
  DEVICE bool helps(int k) const { return threadIdx.x < WORKERS && local_row(k) < count; }
  // The first of a row's lanes holds its element of each vector. The others hold zeros.
  DEVICE bool holds(int k) const { return helps(k) && lane_in_row() == 0; }

  DEVICE Share(const CsrView<f64>& a, const Deal& deal) : lanes_log2(deal.lanes_log2) {
    first = blockIdx.x * deal.rows_per_block, count = min(deal.rows_per_block, a.rows - first);
    u32 all_steps = 0;
    EACH_TURN {
      u32 length = helps(k) ? a.starts[row(k) + 1] - a.starts[row(k)] : 0;
      steps[k] = __reduce_max_sync(FULL_WARP, (length + (1u << lanes_log2) - 1) >> lanes_log2);
      all_steps += steps[k], turns += __any_sync(FULL_WARP, helps(k));
    }
    start = __shfl_sync(FULL_WARP, block_exclusive_scan(all_steps, entries), 0) + lane_index();
    columns = dynamic_shared<u16>();
    halo_rows = reinterpret_cast<u32*>(columns + deal.entries);
    values = reinterpret_cast<f64*>(halo_rows + deal.halo);
    x = values + deal.entries;
  }

  // Until the values are loaded, their memory can hold the map.
  DEVICE HaloMap map_halo(const CsrView<f64>& a) {
    HaloMap map(a, first, count, reinterpret_cast<u32*>(values));
    halo = map.size;
    return map;
  }

  template <class Place>
  DEVICE void load(const CsrView<f64>& a, Place place) {
    lay_out(a, columns, [&](u32 at) { return place(__ldg(a.columns + at)); });
    __syncthreads();
    lay_out(a, values, [&](u32 at) { return __ldg(a.values + at); });
  }

  template <class T, class Entry>
  DEVICE void lay_out(const CsrView<f64>& a, T* to, Entry entry) const {
    to += start;
    EACH_TURN {
      u32 at = helps(k) ? a.starts[row(k)] + lane_in_row() : 0;
      u32 end = helps(k) ? a.starts[row(k) + 1] : 0;
#pragma unroll 2
      for (u32 step = 0; step < steps[k]; step++, at += 1u << lanes_log2, to += WARP) {
        *to = at < end ? T(entry(at)) : T(0);
      }
    }
  }

  // The block has met at a barrier since it wrote x.
  DEVICE void multiply(f64 (&product)[TURNS]) const {
    u32 at = start;
    EACH_TURN {
      f64 sum = product[k] = 0;
      if (k >= turns) continue;
#pragma unroll 4
      for (u32 step = 0; step < steps[k]; step++, at += WARP) sum += values[at] * x[columns[at]];
      for (u32 apart = 1u << lanes_log2 >> 1; apart; apart /= 2) {
        sum += __shfl_xor_sync(FULL_WARP, sum, apart);
      }
      if (holds(k)) product[k] = sum;
    }
  }
};
