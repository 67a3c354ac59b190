// Vector types, loads and stores with cache hints, fences and atomics.
#pragma once

#define EMULATOR_VECTORS(name, T)                                               \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct name##3 { T x, y, z; };                                                \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }            \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATOR_VECTORS(char, signed char)
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(short, short)
EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)
EMULATOR_VECTORS(longlong, long long)
EMULATOR_VECTORS(ulonglong, unsigned long long)
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)

#define EMULATOR_LOAD(name, before) \
  template <class T>                \
  T name(const T* from) {           \
    before;                         \
    return *from;                   \
  }
EMULATOR_LOAD(__ldg, )
EMULATOR_LOAD(__ldca, )
EMULATOR_LOAD(__ldcs, )
EMULATOR_LOAD(__ldlu, )
EMULATOR_LOAD(__ldcg, emulator::poll())
EMULATOR_LOAD(__ldcv, emulator::poll())

#define EMULATOR_STORE(name)                   \
  template <class T>                           \
  void name(T* to, emulator::Plain<T> value) { \
    *to = value;                               \
  }
EMULATOR_STORE(__stwb)
EMULATOR_STORE(__stcg)
EMULATOR_STORE(__stcs)
EMULATOR_STORE(__stwt)

// All threads of a launch share one host thread, so memory is always coherent among them.
inline void __threadfence() { emulator::poll(); }
inline void __threadfence_block() { emulator::poll(); }
inline void __threadfence_system() { emulator::poll(); }

namespace emulator {

// Launches on other streams may use the same word, so this is atomic on the host too.
template <class T, class Change>
T update(T* at, Change change) {
  poll();
  T old = *at, changed;
  do {
    changed = change(old);
  } while (
      !__atomic_compare_exchange(at, &old, &changed, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
  return old;
}

}  // namespace emulator

#define EMULATOR_ATOMIC(name, expression)                           \
  template <class T>                                                \
  T name(T* at, emulator::Plain<T> value) {                         \
    return emulator::update(at, [=](T old) { return expression; }); \
  }                                                                 \
  template <class T>                                                \
  T name##_block(T* at, emulator::Plain<T> value) {                 \
    return name(at, value);                                         \
  }
EMULATOR_ATOMIC(atomicAdd, old + value)
EMULATOR_ATOMIC(atomicSub, old - value)
EMULATOR_ATOMIC(atomicExch, value)
EMULATOR_ATOMIC(atomicMin, min(old, value))
EMULATOR_ATOMIC(atomicMax, max(old, value))
EMULATOR_ATOMIC(atomicAnd, (old & value))
EMULATOR_ATOMIC(atomicOr, old | value)
EMULATOR_ATOMIC(atomicXor, old ^ value)
EMULATOR_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)

template <class T>
T atomicCAS(T* at, emulator::Plain<T> expected, emulator::Plain<T> value) {
  return emulator::update(at, [=](T old) { return old == expected ? value : old; });
}
