// CSR as it is, for small matrices and for long or uneven rows. A plain row gets a few lanes, a
// longer one a warp, and a still longer one a block. A giant one is shared among blocks: it is cut
// wherever its entries' positions pass a multiple of `piece`.
#pragma once

#include "layout_rows.cuh"

template <class T>
struct CsrLayout : RowLoops<CsrLayout<T>> {
  const u32* starts;
  const u32* columns;
  const T* values;
  const u32* warp_rows;
  const u32* block_rows;
  const u32* giant_rows;
  void* partials;
  u32* arrivals;
  u32 rows, cols;
  u32 lanes_log2, longest_plain;
  u32 warp_count, block_count, giant_count;
  u32 piece, slots;
  // Whether each row of more than a warp's turn has consecutive columns, as in a dense matrix.
  u32 has_runs;

  static constexpr int AT_ONCE = 4;

  // The loads all come before the first use of one.
  template <class Column, class X, class Take>
  DEVICE void multiply(u32 k, u32 end, u32 stride, Column column, X x, Take take) const {
    u32 j[AT_ONCE] = {};
    T v[AT_ONCE] = {};
    decltype(x(0u)) at[AT_ONCE] = {};
#pragma unroll
    for (int u = 0; u < AT_ONCE; u++)
      if (u32 own = k + u * stride; own < end) j[u] = column(own), v[u] = __ldcs(values + own);
#pragma unroll
    for (int u = 0; u < AT_ONCE; u++)
      if (k + u * stride < end) at[u] = x(j[u]);
#pragma unroll
    for (int u = 0; u < AT_ONCE; u++) take(u, v[u] * at[u]);
  }

  // This thread's share of the entries that a group of `threads` takes together.
  template <class Crew, class X>
  DEVICE SumOf<T, X> share_of_sum(Crew crew, u32 threads, u32 first, u32 end, X x) const {
    SumOf<T, X> sum = {};
    u32 stride = threads >> crew.log2, own = (threadIdx.x & (threads - 1)) >> crew.log2;
    bool is_run = has_runs && end > first + AT_ONCE * WARP;
    u32 shift = is_run ? columns[first] - first : 0;
    auto column = [&](u32 k) { return is_run ? k + shift : __ldcs(columns + k); };
#pragma unroll 1
    for (u32 k = first + own; k < end; k += AT_ONCE * stride)
      multiply(k, end, stride, column, x, [&](int, auto product) { sum += product; });
    return sum;
  }

  template <class Crew, class X, class Before, class Finish>
  DEVICE void deal_rows(Crew crew, X x, Before before, Finish finish) const {
    using V = SumOf<T, X>;
    auto finish_now = [&](u32 i, V sum) { finish(i, sum, before(i)); };
    u32 warp = thread_index() / WARP, warps = thread_count() / WARP, team = 1u << crew.log2;
    for (u32 task = blockIdx.x; task < slots + block_count; task += gridDim.x)
      sum_by_block(crew, task, x, finish_now);
    for (u32 at = warp; at < warp_count; at += warps) {
      u32 i = warp_rows[at];
      V sum = sum_lanes(share_of_sum(crew, WARP, starts[i], starts[i + 1], x), team, WARP);
      if (lane_index() < team) finish_now(i, sum);
    }
    u32 group_log2 = min(lanes_log2 + crew.log2, 5u), group = 1u << group_log2;
    u32 per_warp = WARP >> group_log2;
    for (u32 top = warp * per_warp; top < rows; top += warps * per_warp) {
      u32 i = top + (lane_index() >> group_log2);
      u32 first = __ldg(starts + min(i, rows)), end = __ldg(starts + min(i + 1, rows));
      auto loaded = before(min(i, rows - 1));
      bool plain = end - first <= longest_plain;
      V sum = plain_sum(crew, group, first, end, plain, x);
      if (i < rows && plain && (lane_index() & (group - 1)) < team) finish(i, sum, loaded);
    }
    if (giant_count && blockIdx.x == gridDim.x - 1) finish_giants<V>(crew, finish_now);
  }

  template <class Crew, class X>
  DEVICE SumOf<T, X> plain_sum(Crew crew, u32 group, u32 first, u32 end, bool plain, X x) const {
    if constexpr (Crew::ALONE)
      if (group == 1) return streamed_sum(first, end, plain, x);
    return sum_lanes(share_of_sum(crew, group, first, plain ? end : 0, x), 1u << crew.log2, group);
  }

  // A warp's own part of the block's shared memory.
  template <class V, int LENGTH>
  static DEVICE V* room_of(u32 warp) {
    __shared__ V room[PRODUCT_THREADS / WARP * LENGTH];
    return room + warp * LENGTH;
  }

  // The warp multiplies its plain rows' entries as one run, however they divide into rows. Each
  // lane then adds up its own row's products.
  template <class X>
  DEVICE SumOf<T, X> streamed_sum(u32 first, u32 end, bool plain, X x) const {
    using V = SumOf<T, X>;
    V sum = {}, *products = room_of<V, WARP * AT_ONCE>(warp_index());
    u32 k = __shfl_sync(FULL_WARP, first, 0);
    for (u32 skipped = __ballot_sync(FULL_WARP, !plain);; skipped &= skipped - 1) {
      int last = skipped ? __ffs(skipped) - 1 : WARP - 1;
      u32 stop = __shfl_sync(FULL_WARP, skipped ? first : end, last);
#pragma unroll 1
      for (; k < stop; k += AT_ONCE * WARP) {
        multiply(
            k + lane_index(), stop, WARP, [&](u32 k) { return __ldcs(columns + k); }, x,
            [&](int u, V product) { products[u * WARP + lane_index()] = product; });
        __syncwarp();
#pragma unroll 4
        for (u32 at = max(first, k); at < min(end, min(stop, k + AT_ONCE * WARP)); at++)
          sum += products[at - k];
        __syncwarp();
      }
      if (!skipped) return sum;
      k = __shfl_sync(FULL_WARP, end, last);
    }
  }

  // The block's first team gets the sum.
  template <class Crew, class V>
  static DEVICE V sum_block(Crew crew, V value) {
    u32 team = 1u << crew.log2;
    value = sum_lanes(value, team, WARP);
    __syncthreads();  // An earlier sum may still be reading.
    if (lane_index() < team) room_of<V, Crew::MOST>(warp_index())[lane_index()] = value;
    __syncthreads();
    for (u32 warp = 1; threadIdx.x < team && warp < blockDim.x / WARP; warp++)
      value += room_of<V, Crew::MOST>(warp)[threadIdx.x];
    return value;
  }

  // Adding the giant's own number keeps apart two rows that share a piece.
  DEVICE u32 slot_of(u32 giant, u32 position) const { return position / piece + giant; }

  // The block's threads each look at one giant, as a search would wait for memory at every step.
  DEVICE u32 giant_of(u32 slot) const {
    u32 giant = 0;
    for (u32 other = threadIdx.x + 1; other - threadIdx.x < giant_count; other += blockDim.x) {
      giant += __syncthreads_count(other < giant_count &&
                                   slot_of(other, starts[giant_rows[other]]) <= slot);
    }
    return giant;
  }

  template <class V, class Crew>
  DEVICE V* partial(Crew crew, u32 slot) const {
    return static_cast<V*>(partials) + (slot << crew.log2) +
           (threadIdx.x & ((1u << crew.log2) - 1));
  }

  // The first tasks are the giants' slots, many of which are empty. The rest are whole rows.
  template <class Crew, class X, class Finish>
  DEVICE void sum_by_block(Crew crew, u32 task, X x, Finish finish) const {
    u32 giant = task < slots ? giant_of(task) : 0;
    u32 i = task < slots ? giant_rows[giant] : block_rows[task - slots];
    u32 first = starts[i], end = starts[i + 1], from = (task - giant) * piece;
    if (task < slots) first = max(first, from), end = min(end, from + piece);
    SumOf<T, X> sum = {};
    if (first < end) sum = sum_block(crew, share_of_sum(crew, blockDim.x, first, end, x));
    if (threadIdx.x >> crew.log2) return;
    if (task >= slots) return finish(i, sum);
    if (first < end) {
      *partial<SumOf<T, X>>(crew, task) = sum;
      __threadfence();
    }
    atomicAdd(arrivals, 1u);
  }

  // Only one block waits, so the others run whether or not they all fit on the card.
  template <class V, class Crew, class Finish>
  DEVICE void finish_giants(Crew crew, Finish finish) const {
    __syncthreads();
    if (threadIdx.x == 0) {
      while (atomicCAS(arrivals, slots << crew.log2, 0u) != slots << crew.log2) {
      }
      __threadfence();
    }
    __syncthreads();
    u32 team = 1u << crew.log2, own = lane_index() >> crew.log2;
    for (u32 giant = threadIdx.x >> crew.log2; giant - own < giant_count;
         giant += blockDim.x >> crew.log2) {
      u32 i = giant < giant_count ? giant_rows[giant] : NO_INDEX, first = 0, end = 0;
      if (i != NO_INDEX) {
        first = slot_of(giant, starts[i]);
        end = slot_of(giant, starts[i + 1] - 1) + 1;
      }
      bool many = end - first > 16;
      V sum = sum_partials<V>(crew, first, many ? first : end, 1);
      u32 left = __ballot_sync(FULL_WARP, many && lane_index() % team == 0);
      for (; left; left &= left - 1) {
        u32 owner = __ffs(left) - 1;
        u32 from = __shfl_sync(FULL_WARP, first, owner), to = __shfl_sync(FULL_WARP, end, owner);
        V whole = sum_lanes(sum_partials<V>(crew, from + own, to, WARP / team), team, WARP);
        if (own == owner >> crew.log2) sum = whole;
      }
      if (i != NO_INDEX) finish(i, sum);
    }
  }

  template <class V, class Crew>
  DEVICE V sum_partials(Crew crew, u32 first, u32 end, u32 stride) const {
    V sum = {};
#pragma unroll 4
    for (u32 slot = first; slot < end; slot += stride) {
      auto words = reinterpret_cast<const u32*>(partial<V>(crew, slot));
      sum += by_words(V(), [&](u32, u32 w) { return __ldcg(words + w); });
    }
    return sum;
  }
};
