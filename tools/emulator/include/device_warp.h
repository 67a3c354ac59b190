// Warp collectives. Each lane leaves its operand, and the last to arrive computes all results.
#pragma once

namespace emulator {

inline unsigned lane() { return threadIdx.x % LANES; }

inline uint64_t meet(uint32_t mask, uint64_t value, Combine combine) {
  self->value = value;
  return scheduling().meet_warp(self, mask, combine);
}

inline void give_nothing(Thread*, uint32_t) {}

// What an absent lane gives is undefined on a card.
inline void give_source(Thread* lanes, uint32_t present) {
  for (int to : Lanes{present}) {
    unsigned from = lanes[to].source;
    lanes[to].result = present >> from & 1 ? lanes[from].value : ~0ull;
  }
}

inline void give_ballot(Thread* lanes, uint32_t present) {
  uint32_t ballot = 0;
  for (int from : Lanes{present}) ballot |= uint32_t(lanes[from].value) << from;
  for (int to : Lanes{present}) lanes[to].result = ballot;
}

inline void give_matches(Thread* lanes, uint32_t present) {
  for (int to : Lanes{present}) {
    lanes[to].result = 0;
    for (int from : Lanes{present}) {
      lanes[to].result |= uint32_t(lanes[from].value == lanes[to].value) << from;
    }
  }
}

template <class T, T (*fold)(T, T)>
void give_fold(Thread* lanes, uint32_t present) {
  T total = lanes[*Lanes{present}].value;
  for (int from : Lanes{present & (present - 1)}) total = fold(total, lanes[from].value);
  for (int to : Lanes{present}) lanes[to].result = total;
}

// A source outside the lane's own segment of `width` lanes means the lane itself.
template <class T>
__attribute__((noinline)) T shuffle(uint32_t mask, T value, unsigned source, bool in_segment) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8);
  self->source = in_segment ? source : lane();
  return bit_cast<T>(meet(mask, bit_cast<uint64_t>(value), give_source));
}

}  // namespace emulator

inline void __syncwarp(unsigned mask = ~0u) { emulator::meet(mask, 0, emulator::give_nothing); }

// A card promises no convergence, so a lane on its own is always a true answer.
inline unsigned __activemask() { return 1u << emulator::lane(); }

template <class T>
auto __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return emulator::shuffle(mask, +value, (emulator::lane() & -width) | (source & (width - 1)),
                           true);
}

template <class T>
auto __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  unsigned lane = emulator::lane(), step = delta % warpSize;
  return emulator::shuffle(mask, +value, lane - step, lane % width >= step);
}

template <class T>
auto __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  unsigned lane = emulator::lane(), step = delta % warpSize;
  return emulator::shuffle(mask, +value, lane + step, lane % width + step < width);
}

// This one may also read from earlier segments.
template <class T>
auto __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize) {
  unsigned lane = emulator::lane(), source = lane ^ (bits & (warpSize - 1));
  return emulator::shuffle(mask, +value, source, source <= (lane | (width - 1)));
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return emulator::meet(mask, vote != 0, emulator::give_ballot);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  return emulator::meet(mask, emulator::bit_cast<uint64_t>(value), emulator::give_matches);
}

template <class T>
unsigned __match_all_sync(unsigned mask, T value, int* all_same) {
  *all_same = __match_any_sync(mask, value) == __ballot_sync(mask, true);
  return *all_same ? mask : 0;
}

#define EMULATOR_REDUCTION(name, T, expression)                                        \
  namespace emulator {                                                                 \
  inline T fold_##name(T a, T b) { return expression; }                                \
  }                                                                                    \
  inline T __reduce_##name##_sync(unsigned mask, T value) {                            \
    return emulator::meet(mask, value, emulator::give_fold<T, emulator::fold_##name>); \
  }
EMULATOR_REDUCTION(add, int, unsigned(a) + b)
EMULATOR_REDUCTION(add, unsigned, a + b)
EMULATOR_REDUCTION(min, int, min(a, b))
EMULATOR_REDUCTION(min, unsigned, min(a, b))
EMULATOR_REDUCTION(max, int, max(a, b))
EMULATOR_REDUCTION(max, unsigned, max(a, b))
EMULATOR_REDUCTION(and, unsigned, (a & b))
EMULATOR_REDUCTION(or, unsigned, a | b)
EMULATOR_REDUCTION(xor, unsigned, a ^ b)
