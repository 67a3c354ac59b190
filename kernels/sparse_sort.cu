// Sorting, selecting and gathering. The host's side is `src/sparse/shuffle.rs`.
#include "sparse.cuh"

constexpr int DIGITS = 256;
constexpr int WARPS = DIGITS / WARP;
constexpr int PER_THREAD = 8;

// Each warp has a run of the tile to itself, which keeps equal digits in order.
DEVICE u64 place_in_tile(int round) {
  return (thread_index() / WARP * PER_THREAD + round) * WARP + lane_index();
}

DEVICE u64 count_of(u32 digit) { return u64(digit) * gridDim.x + blockIdx.x; }

KERNEL sort_count_digits(const u64* keys, u64 n, u32 shift, u32* counts) {
  __shared__ u32 seen[DIGITS];
  seen[threadIdx.x] = 0;
  __syncthreads();
  for (int round = 0; round < PER_THREAD; round++)
    if (u64 at = place_in_tile(round); at < n) atomicAdd(seen + (keys[at] >> shift) % DIGITS, 1u);
  __syncthreads();
  counts[count_of(threadIdx.x)] = seen[threadIdx.x];
}

KERNEL sort_scatter(const u64* keys, const u32* tags, u64 n, u32 shift, const u32* offsets,
                    u64* sorted_keys, u32* sorted_tags) {
  __shared__ u32 next[WARPS][DIGITS];
  for (int warp = 0; warp < WARPS; warp++) next[warp][threadIdx.x] = 0;
  u32 *own = next[warp_index()], ranks[PER_THREAD];
  u64 held[PER_THREAD];
#pragma unroll
  for (int round = 0; round < PER_THREAD; round++)
    held[round] = place_in_tile(round) < n ? keys[place_in_tile(round)] : ~0ull;
  __syncthreads();
#pragma unroll
  for (int round = 0; round < PER_THREAD; round++) {
    u32 digit = (held[round] >> shift) % DIGITS, peers = __match_any_sync(FULL_WARP, digit);
    ranks[round] = own[digit] + __popc(peers & lanes_below());
    __syncwarp();
    if (!(peers & lanes_below())) own[digit] += __popc(peers);
    __syncwarp();
  }
  __syncthreads();
  u32 offset = offsets[count_of(threadIdx.x)];
  for (int warp = 0; warp < WARPS; warp++) {
    u32 count = next[warp][threadIdx.x];
    next[warp][threadIdx.x] = offset;
    offset += count;
  }
  __syncthreads();
#pragma unroll
  for (int round = 0; round < PER_THREAD; round++) {
    if (place_in_tile(round) >= n) break;
    u32 to = own[(held[round] >> shift) % DIGITS] + ranks[round];
    sorted_keys[to] = held[round];
    sorted_tags[to] = tags[place_in_tile(round)];
  }
}

KERNEL count_upwards(u32* values, u64 n) {
  if (u64 i = thread_index(); i < n) values[i] = u32(i);
}

// `offsets` is the exclusive scan of flags, `total` of which were set.
KERNEL select_flagged(const u32* offsets, u64 n, u64 total, u32* positions) {
  u64 i = thread_index();
  if (i < n && (i + 1 < n ? offsets[i + 1] : total) != offsets[i]) positions[offsets[i]] = u32(i);
}

template <class Word>
DEVICE void gather(const Word* from, const u32* sources, u64 n, u64 width, Word* to) {
  u64 at = thread_index(), row = width == 1 ? at : at / width;
  if (at < n) to[at] = from[sources[row] * width + (at - row * width)];
}

KERNEL gather_4(const u32* from, const u32* sources, u64 n, u64 width, u32* to) {
  gather(from, sources, n, width, to);
}

KERNEL gather_8(const u64* from, const u32* sources, u64 n, u64 width, u64* to) {
  gather(from, sources, n, width, to);
}
