// CSR as it is, for small matrices and for long or uneven rows. A plain row gets a few lanes, a
// longer one a warp, and a still longer one a block. A giant one is shared among blocks: it is cut
// wherever its entries' positions pass a multiple of `piece`.
#pragma once

#include "sparse.cuh"

template <class T>
struct CsrLayout {
  const u32* starts;
  const u32* columns;
  const T* values;
  const u32* warp_rows;
  const u32* block_rows;
  const u32* giant_rows;
  T* partials;
  u32* arrivals;
  u32 rows, cols;
  u32 lanes_log2, longest_plain;
  u32 warp_count, block_count, giant_count;
  u32 piece, slots, unused;

  static constexpr int AT_ONCE = 4;

  // The loads all come before the first use of one.
  template <class X, class Take>
  DEVICE void multiply(u32 k, u32 end, u32 stride, X x, Take take) const {
    u32 j[AT_ONCE];
    T v[AT_ONCE], at[AT_ONCE];
#pragma unroll
    for (int u = 0; u < AT_ONCE; u++) {
      bool inside = k + u * stride < end;
      j[u] = inside ? __ldg(columns + k + u * stride) : NO_INDEX;
      v[u] = inside ? __ldg(values + k + u * stride) : T(0);
    }
#pragma unroll
    for (int u = 0; u < AT_ONCE; u++) at[u] = j[u] != NO_INDEX ? T(x(j[u])) : T(0);
#pragma unroll
    for (int u = 0; u < AT_ONCE; u++) take(u, v[u], at[u]);
  }

  template <class X>
  DEVICE T strided_sum(u32 first, u32 end, u32 stride, X x) const {
    T sum = 0;
#pragma unroll 1
    for (u32 k = first; k < end; k += AT_ONCE * stride)
      multiply(k, end, stride, x, [&](int, T v, T at) { sum += v * at; });
    return sum;
  }

  template <class X>
  DEVICE T row(u32 i, X x) const {
    return i < rows ? strided_sum(__ldg(starts + i), __ldg(starts + i + 1), 1, x) : T(0);
  }

  template <class Visit>
  DEVICE void for_each_entry(u32 i, Visit visit) const {
    u32 k = i < rows ? __ldg(starts + i) : 0, end = i < rows ? __ldg(starts + i + 1) : 0;
    for (; __any_sync(FULL_WARP, k < end); k++)
      visit(k < end ? __ldg(columns + k) : 0u, k < end ? __ldg(values + k) : T(0));
  }

  template <class X, class Finish>
  DEVICE void for_each_row(X x, Finish finish) const {
    u32 thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
    for (u32 task = blockIdx.x; task < slots + block_count; task += gridDim.x)
      sum_by_block(task, x, finish);
    for (u32 at = thread / WARP; at < warp_count; at += threads / WARP) {
      u32 i = warp_rows[at];
      T sum = warp_sum(strided_sum(starts[i] + lane_index(), starts[i + 1], WARP, x));
      if (lane_index() == 0) finish(i, sum);
    }
    u32 lanes = 1u << lanes_log2, lane = thread & (lanes - 1), ahead = lane_index() >> lanes_log2;
    for (u32 i = thread >> lanes_log2; i - ahead < rows; i += threads >> lanes_log2) {
      u32 first = __ldg(starts + min(i, rows)), end = __ldg(starts + min(i + 1, rows));
      bool plain = end - first <= longest_plain;
      T sum = lanes == 1 ? streamed_sum(first, end, plain, x)
                         : strided_sum(first + lane, plain ? end : 0, lanes, x);
      for (u32 step = lanes / 2; step; step /= 2) sum += __shfl_xor_sync(FULL_WARP, sum, step);
      if (i < rows && plain && lane == 0) finish(i, sum);
    }
    if (giant_count && blockIdx.x == gridDim.x - 1) finish_giants(finish);
  }

  static DEVICE T* warp_products() {
    __shared__ T products[PRODUCT_THREADS * AT_ONCE];
    return products + warp_index() * WARP * AT_ONCE;
  }

  // The warp multiplies its plain rows' entries as one run, however they divide into rows. Each
  // lane then adds up its own row's products.
  template <class X>
  DEVICE T streamed_sum(u32 first, u32 end, bool plain, X x) const {
    T sum = 0, *products = warp_products();
    u32 k = __shfl_sync(FULL_WARP, first, 0);
    for (u32 skipped = __ballot_sync(FULL_WARP, !plain);; skipped &= skipped - 1) {
      int last = skipped ? __ffs(skipped) - 1 : WARP - 1;
      u32 stop = __shfl_sync(FULL_WARP, skipped ? first : end, last);
#pragma unroll 1
      for (; k < stop; k += AT_ONCE * WARP) {
        multiply(k + lane_index(), stop, WARP, x,
                 [&](int u, T v, T at) { products[u * WARP + lane_index()] = v * at; });
        __syncwarp();
#pragma unroll 2
        for (u32 at = max(first, k); at < min(end, min(stop, k + AT_ONCE * WARP)); at++)
          sum += products[at - k];
        __syncwarp();
      }
      if (!skipped) return sum;
      k = __shfl_sync(FULL_WARP, end, last);
    }
  }

  // Adding the giant's own number keeps apart two rows that share a piece.
  DEVICE u32 slot_of(u32 giant, u32 position) const { return position / piece + giant; }

  // The first tasks are the giants' slots, many of which are empty. The rest are whole rows.
  template <class X, class Finish>
  DEVICE void sum_by_block(u32 task, X x, Finish finish) const {
    u32 giant = 0;
    for (u32 above = task < slots ? giant_count : 0; above - giant > 1;) {
      u32 middle = (giant + above) / 2;
      (slot_of(middle, starts[giant_rows[middle]]) <= task ? giant : above) = middle;
    }
    u32 i = task < slots ? giant_rows[giant] : block_rows[task - slots];
    u32 first = starts[i], end = starts[i + 1], from = (task - giant) * piece;
    if (task < slots) first = max(first, from), end = min(end, from + piece);
    T sum = first < end ? block_sum(strided_sum(first + threadIdx.x, end, blockDim.x, x)) : T(0);
    if (threadIdx.x) return;
    if (task >= slots) {
      finish(i, sum);
      return;
    }
    if (first < end) {
      partials[task] = sum;
      __threadfence();
    }
    atomicAdd(arrivals, 1u);
  }

  // Only one block waits, so the others run whether or not they all fit on the card.
  template <class Finish>
  DEVICE void finish_giants(Finish finish) const {
    __syncthreads();
    if (threadIdx.x == 0) {
      while (atomicCAS(arrivals, slots, 0u) != slots) {
      }
      __threadfence();
    }
    __syncthreads();
    for (u32 giant = threadIdx.x; giant - lane_index() < giant_count; giant += blockDim.x) {
      u32 i = giant < giant_count ? giant_rows[giant] : NO_INDEX, first = 0, end = 0;
      if (i != NO_INDEX) {
        first = slot_of(giant, starts[i]);
        end = slot_of(giant, starts[i + 1] - 1) + 1;
      }
      bool many = end - first > 16;
      T sum = many ? T(0) : sum_partials(first, end, 1);
      for (u32 left = __ballot_sync(FULL_WARP, many); left; left &= left - 1) {
        int owner = __ffs(left) - 1;
        u32 from = __shfl_sync(FULL_WARP, first, owner), to = __shfl_sync(FULL_WARP, end, owner);
        T whole = warp_sum(sum_partials(from + lane_index(), to, WARP));
        if (lane_index() == owner) sum = whole;
      }
      if (i != NO_INDEX) finish(i, sum);
    }
  }

  DEVICE T sum_partials(u32 first, u32 end, u32 stride) const {
    T sum = 0;
#pragma unroll 4
    for (u32 slot = first; slot < end; slot += stride) sum += __ldcg(partials + slot);
    return sum;
  }
};
