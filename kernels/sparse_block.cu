// The product of a matrix with up to 16 interleaved vectors, reading the matrix once. A lane works
// on four of the vectors, so that a few lanes together read a row of x in one piece.
#include "sparse_product.cuh"

template <class T>
struct alignas(16) Four {
  T at[4];

  DEVICE void add(T scale, const Four& other) {
#pragma unroll
    for (int c = 0; c < 4; c++) at[c] += scale * other.at[c];
  }
};

// A lane's four vectors, from `own` on, of which the first `count` exist.
template <class T, bool ALIGNED>
struct Quartet {
  const Vectors<T>& v;
  u32 own;
  int count;

  DEVICE Quartet(const Vectors<T>& v, u32 columns, u32 share)
      : v(v), own(lane_index() % share * 4), count(int(columns) - int(own)) {}

  DEVICE Four<T> load(u32 j, bool wanted) const {
    Four<T> x = {};
    const T* from = v.x + j * v.width + own;
    if (ALIGNED && wanted && count > 0) x = *reinterpret_cast<const Four<T>*>(from);
#pragma unroll
    for (int c = 0; c < 4; c++)
      if (!ALIGNED && wanted && c < count) x.at[c] = __ldg(from + c);
    return x;
  }

  DEVICE void finish(u32 i, const Four<T>& sums) const {
#pragma unroll
    for (int c = 0; c < 4; c++)
      if (c < count) v.finish(i, i * v.width + own + c, sums.at[c]);
  }
};

// Each lane reads its own row of the matrix, as for one vector. SHARE lanes then take turns on
// each other's rows.
template <int SHARE, bool ALIGNED, class Layout, class T>
DEVICE void block_product(const Layout& a, const Vectors<T>& v, u32 columns) {
  Quartet<T, ALIGNED> mine(v, columns, SHARE);
  u32 first = thread_index() - lane_index();
  if (first >= a.rows) return;
  auto lane_of = [](int turn) { return (turn * WARP + lane_index()) / SHARE; };
  Four<T> sums[SHARE] = {};
  a.for_each_entry(first + lane_index(), [&](u32 own_column, T own_value) {
    Four<T> x[SHARE];
    T values[SHARE];
#pragma unroll
    for (int turn = 0; turn < SHARE; turn++) {
      u32 j = SHARE > 1 ? __shfl_sync(FULL_WARP, own_column, lane_of(turn)) : own_column;
      values[turn] = SHARE > 1 ? __shfl_sync(FULL_WARP, own_value, lane_of(turn)) : own_value;
      x[turn] = mine.load(j, values[turn] != T(0));
    }
#pragma unroll
    for (int turn = 0; turn < SHARE; turn++) sums[turn].add(values[turn], x[turn]);
  });
#pragma unroll
  for (int turn = 0; turn < SHARE; turn++)
    if (first + lane_of(turn) < a.rows) mine.finish(first + lane_of(turn), sums[turn]);
}

// In CSR a team of lanes shares a row's entries, and a long row's team is a whole warp. Giant rows
// are left to the product with one vector.
template <int SHARE, bool ALIGNED, class T>
DEVICE void block_product(const CsrLayout<T>& a, const Vectors<T>& v, u32 columns) {
  constexpr int AT_ONCE = CsrLayout<T>::AT_ONCE;
  Quartet<T, ALIGNED> mine(v, columns, SHARE);
  u64 warp = thread_index() / WARP, long_count = a.warp_count + a.block_count;
  u32 team = warp < long_count ? WARP : min(u32(SHARE) << a.lanes_log2, u32(WARP));
  u64 i = warp < a.block_count ? a.block_rows[warp]
          : warp < long_count  ? a.warp_rows[warp - a.block_count]
                               : (thread_index() - long_count * WARP) / team;
  u32 first = i < a.rows ? a.starts[i] : 0, end = i < a.rows ? a.starts[i + 1] : 0;
  bool ours = i < a.rows && (warp < long_count || end - first <= a.longest_plain);
  u32 stride = team / SHARE, place = lane_index() % team / SHARE;
  Four<T> sums = {};
#pragma unroll 1
  for (u32 k = first + place; ours && k < end; k += AT_ONCE * stride) {
    Four<T> x[AT_ONCE];
    T values[AT_ONCE];
#pragma unroll
    for (int u = 0; u < AT_ONCE; u++) {
      bool inside = k + u * stride < end;
      values[u] = inside ? __ldg(a.values + k + u * stride) : T(0);
      x[u] = mine.load(inside ? __ldg(a.columns + k + u * stride) : 0, inside);
    }
#pragma unroll
    for (int u = 0; u < AT_ONCE; u++) sums.add(values[u], x[u]);
  }
  for (u32 step = team / 2; step >= SHARE; step /= 2)
#pragma unroll
    for (int c = 0; c < 4; c++) sums.at[c] += __shfl_xor_sync(FULL_WARP, sums.at[c], step);
  if (ours && place == 0) mine.finish(u32(i), sums);
}

template <class Layout, class T>
DEVICE void any_block_product(const Layout& a, const Vectors<T>& v, u32 columns) {
  await_previous_kernel();
  bool aligned = v.width % 4 == 0 && u64(v.x) % alignof(Four<T>) == 0;
  if (columns > 4) {
    aligned ? block_product<4, true>(a, v, columns) : block_product<4, false>(a, v, columns);
  } else {
    aligned ? block_product<1, true>(a, v, columns) : block_product<1, false>(a, v, columns);
  }
}

#define BLOCK(suffix, Layout, T)                                                                \
  KERNEL __launch_bounds__(256) block_product_##suffix##_##T(const GRID_CONSTANT Layout<T> a,   \
                                                             const Vectors<T> v, u32 columns) { \
    any_block_product(a, v, columns);                                                           \
  }
#define BLOCKS(suffix, Layout) BLOCK(suffix, Layout, f64) BLOCK(suffix, Layout, f32)
FOR_EACH_LAYOUT(BLOCKS)
