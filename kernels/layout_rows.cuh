// What the layouts share: how rows are dealt to threads, and the values that they add up.
#pragma once

#include "sparse.cuh"

// Neighbouring values that move as one, and add and scale as a vector.
template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack {
  T at[N];

  DEVICE void operator+=(const Pack& other) {
#pragma unroll
    for (int c = 0; c < N; c++) at[c] += other.at[c];
  }

  friend DEVICE Pack operator*(T scale, Pack pack) {
#pragma unroll
    for (int c = 0; c < N; c++) pack.at[c] *= scale;
    return pack;
  }
};

// Applies an operation on 32-bit words, such as a shuffle, to a value of any size.
template <class V, class Operation>
DEVICE V by_words(V value, Operation operation) {
  u32 words[sizeof(V) / 4];
  memcpy(words, &value, sizeof(V));
#pragma unroll
  for (u32 w = 0; w < sizeof(V) / 4; w++) words[w] = operation(words[w], w);
  memcpy(&value, words, sizeof(V));
  return value;
}

// The sum over the lanes that lie a multiple of `from` apart in a group of `to`.
template <class V>
DEVICE V sum_lanes(V value, u32 from, u32 to) {
  for (u32 step = to / 2; step >= from; step /= 2)
    value += by_words(value, [&](u32 word, u32) { return __shfl_xor_sync(FULL_WARP, word, step); });
  return value;
}

// With one vector a thread works alone. With several, a team of neighbouring lanes takes its place:
// they all read the same entries, and each multiplies them by its own part of a row of x.
struct Alone {
  static constexpr bool ALONE = true;
  static constexpr u32 log2 = 0, MOST = 1;
};

struct Team {
  static constexpr bool ALONE = false;
  static constexpr u32 MOST = 16;
  u32 log2;
};

template <class T, class X>
using SumOf = decltype(T() * (*static_cast<X*>(nullptr))(0u));

template <class Layout>
struct RowLoops {
  template <class X, class Finish>
  DEVICE void for_each_row(X x, Finish finish) const {
    for_each_row(x, [](u32) { return 0; }, [&](u32 i, auto sum, int) { finish(i, sum); });
  }

  template <class X, class Before, class Finish>
  DEVICE void for_each_row(X x, Before before, Finish finish) const {
    static_cast<const Layout*>(this)->deal_rows(Alone(), x, before, finish);
  }
};

// For a layout that gives a whole row to a thread or a team. It supplies:
//
// - ROWS<V>: how many rows a thread has in flight.
// - head(i): what the row's other loads depend on. It is read a turn ahead.
// - sum_rows(crew, i, heads, x, sums): adds up the rows i[0], i[1] and so on.
template <class Layout, class T>
struct WholeRows : RowLoops<Layout> {
  template <class Crew, class X, class Before, class Finish>
  DEVICE void deal_rows(Crew crew, X x, Before before, Finish finish) const {
    using V = SumOf<T, X>;
    constexpr int ROWS = Layout::template ROWS<V>;
    const Layout& a = *static_cast<const Layout*>(this);
    u32 apart = WARP >> crew.log2, per_warp = ROWS * apart, own = lane_index() >> crew.log2;
    u32 first = u32(thread_index() / WARP) * per_warp, step = u32(thread_count() / WARP) * per_warp;
    if (first >= a.rows) return;
    auto row = [&](u32 first, int r) { return min(first + r * apart + own, a.rows - 1); };
    decltype(a.head(0)) heads[ROWS], next_heads[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) next_heads[r] = a.head(row(first, r));
#pragma unroll 1
    for (; first < a.rows; first += step) {
      u32 i[ROWS];
      decltype(before(0u)) loaded[ROWS];
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        i[r] = row(first, r), loaded[r] = before(i[r]);
        heads[r] = next_heads[r], next_heads[r] = a.head(row(first + step, r));
      }
      V sums[ROWS] = {};
      a.sum_rows(crew, i, heads, x, sums);
#pragma unroll
      for (int r = 0; r < ROWS; r++)
        if (first + r * apart + own < a.rows) finish(i[r], sums[r], loaded[r]);
    }
  }
};
