// How the blocks of a cooperative grid add up a few values, and swap their halos at the same time.
//
// Each half of a number travels with the tag of its meeting, in a word of its own. So no flag or
// fence has to follow it, and a meeting costs one trip through the L2 cache.
#pragma once

#include "solver_share.cuh"

// As in `src/solver/deal.rs`.
constexpr int MOST_WHOLE_BLOCKS = 160;
constexpr int VALUES = 6;

using Letter = ulonglong2;

DEVICE void post(Letter* mailbox, f64 value, u32 tag) {
  u64 mark = u64(tag) << 32;
  Letter letter = {mark | u32(__double2loint(value)), mark | u32(__double2hiint(value))};
#ifdef __CUDA_ARCH__
  asm volatile("st.relaxed.gpu.global.v2.u64 [%0], {%1, %2};" ::"l"(mailbox), "l"(letter.x),
               "l"(letter.y));
#else
  __stcg(mailbox, letter);
#endif
}

DEVICE Letter peek(const Letter* mailbox) {
#ifdef __CUDA_ARCH__
  Letter letter;
  asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(letter.x), "=l"(letter.y)
               : "l"(mailbox));
  return letter;
#else
  return __ldcv(mailbox);
#endif
}

// Waits for the letters at N places, all at once. `NO_INDEX` gives a zero.
template <int N>
DEVICE void await_letters(const Letter* mailboxes, const u32 (&places)[N], u32 tag,
                          f64 (&values)[N]) {
  Letter letters[N];
  bool awaited[N], waits = true;
#pragma unroll
  for (int n = 0; n < N; n++) letters[n] = {}, awaited[n] = places[n] != NO_INDEX;
  while (waits) {
#pragma unroll
    for (int n = 0; n < N; n++) {
      if (awaited[n]) letters[n] = peek(mailboxes + places[n]);
    }
    waits = false;
#pragma unroll
    for (int n = 0; n < N; n++) {
      awaited[n] &= letters[n].x >> 32 != tag || letters[n].y >> 32 != tag;
      waits |= awaited[n];
    }
  }
#pragma unroll
  for (int n = 0; n < N; n++) values[n] = __hiloint2double(u32(letters[n].y), u32(letters[n].x));
}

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

// In shared memory.
struct Minutes {
  f64 of_warps[VALUES][WHOLE_THREADS / WARP], totals[VALUES];
};

// A block is at most one meeting ahead of another, so two sets of mailboxes are enough. Each set
// has one for every value of every block, and then one for every row.
template <bool ALONE>
struct Meetings {
  static constexpr u32 FOR_VALUES = VALUES * MOST_WHOLE_BLOCKS;

  const Share& share;
  Minutes& minutes;
  Letter* mailboxes;
  u32 set_size;
  // Of the next meeting.
  u32 tag;
  // What the halo's owners last published.
  f64* inbox;

  DEVICE Letter* set() const { return mailboxes + tag % 2 * set_size; }

  DEVICE void publish(int k, f64 value) const {
    if (!ALONE && share.holds(k)) post(set() + FOR_VALUES + share.row(k), value, tag);
  }

  // Gives the totals over the grid, which last until the next meeting. If the meeting `swaps`,
  // every row has been published, and the inbox is filled.
  template <class Op>
  DEVICE const f64* meet(const f64 (&own)[VALUES], bool swaps, Op op) {
    f64 value = 0;
    if (share.turns) {
      f64 last = fold_pair(own[4], own[5], 16, op);
      f64 first =
          fold_pair(fold_pair(own[0], own[1], 16, op), fold_pair(own[2], own[3], 16, op), 8, op);
      value = fold_lanes(fold_pair(first, fold_pair(last, last, 8, op), 4, op), 4, op);
    }
    int lane = lane_index(), which = lane / 16 + (lane & 8) / 4 + (lane & 4);
    if (lane % 4 == 0 && which < VALUES) minutes.of_warps[which][warp_index()] = value;
    __syncthreads();
    if (warp_index() < VALUES) {
      constexpr int WARPS = WHOLE_THREADS / WARP;
      value = fold_lanes(minutes.of_warps[warp_index()][lane % WARPS], WARPS, op);
      if (!ALONE) value = fold_blocks(value, op);
      if (lane == 0) minutes.totals[warp_index()] = value;
    } else if (!ALONE && swaps) {
      fetch_halo();
    }
    __syncthreads();
    tag++;
    return minutes.totals;
  }

  template <class Op>
  DEVICE f64 fold_blocks(f64 value, Op op) const {
    constexpr int EACH = MOST_WHOLE_BLOCKS / WARP;
    Letter* of_blocks = set() + warp_index() * MOST_WHOLE_BLOCKS;
    if (lane_index() == 0) post(of_blocks + blockIdx.x, value, tag);
    u32 blocks[EACH];
    f64 values[EACH];
#pragma unroll
    for (int n = 0; n < EACH; n++) {
      u32 block = n * WARP + lane_index();
      blocks[n] = block < gridDim.x ? block : NO_INDEX;
    }
    await_letters(of_blocks, blocks, tag, values);
#pragma unroll
    for (int n = 1; n < EACH; n++) values[0] = op(values[0], values[n]);
    return fold_lanes(values[0], WARP, op);
  }

  DEVICE void fetch_halo() const {
    constexpr int FETCHERS = WHOLE_THREADS - VALUES * WARP, EACH = 6;
    for (u32 at = threadIdx.x - VALUES * WARP; at < share.halo; at += EACH * FETCHERS) {
      u32 rows[EACH];
      f64 values[EACH];
#pragma unroll
      for (int n = 0; n < EACH; n++) {
        rows[n] = at + n * FETCHERS < share.halo ? share.halo_rows[at + n * FETCHERS] : NO_INDEX;
      }
      await_letters(set() + FOR_VALUES, rows, tag, values);
#pragma unroll
      for (int n = 0; n < EACH; n++) {
        if (rows[n] != NO_INDEX) inbox[at + n * FETCHERS] = values[n];
      }
    }
  }
};
