// Arithmetic, conversion and bit intrinsics.
#pragma once

#include <limits>

template <class A, class B, class T = decltype(A() + B())>
constexpr T min(A a, B b) {
  return T(b) < T(a) || a != a ? b : a;
}

template <class A, class B, class T = decltype(A() + B())>
constexpr T max(A a, B b) {
  return T(b) > T(a) || a != a ? b : a;
}

inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }

namespace emulator {

// Hides a value from the optimiser, which then cannot fuse the operations around it.
template <class T>
T rounded(T value) {
  asm("" : "+x"(value));
  return value;
}

template <class To>
To saturate(double whole) {
  using Limits = std::numeric_limits<To>;
  if (whole != whole) return std::is_signed_v<To> ? Limits::min() : Limits::max() / 2 + 1;
  if (whole <= double(Limits::min())) return Limits::min();
  return whole >= double(Limits::max()) ? Limits::max() : To(whole);
}

// Only from f32 to 32 bits does NaN convert to 0.
template <class To, class From>
To to_integer(From whole) {
  return sizeof(To) + sizeof(From) == 8 && whole != whole ? 0 : saturate<To>(whole);
}

}  // namespace emulator

#define EMULATOR_ROUNDED(letter, T)                                                             \
  inline T __##letter##add_rn(T a, T b) { return emulator::rounded(a) + emulator::rounded(b); } \
  inline T __##letter##sub_rn(T a, T b) { return __##letter##add_rn(a, -b); }                   \
  inline T __##letter##mul_rn(T a, T b) { return emulator::rounded(a * b); }                    \
  inline T __##letter##div_rn(T a, T b) { return a / b; }                                       \
  inline T __##letter##rcp_rn(T a) { return 1 / a; }                                            \
  inline T __##letter##sqrt_rn(T a) { return sqrt(a); }                                         \
  inline T rsqrt(T a) { return 1 / sqrt(a); }
EMULATOR_ROUNDED(f, float)
EMULATOR_ROUNDED(d, double)

inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float a) { return min(max(a, 0.f), 1.f); }
inline float rsqrtf(float a) { return rsqrt(a); }

#define EMULATOR_CONVERSIONS(From, name, To)                                              \
  inline To __##From##2##name##_rn(From a) { return emulator::to_integer<To>(rint(a)); }  \
  inline To __##From##2##name##_rz(From a) { return emulator::to_integer<To>(trunc(a)); } \
  inline To __##From##2##name##_rd(From a) { return emulator::to_integer<To>(floor(a)); } \
  inline To __##From##2##name##_ru(From a) { return emulator::to_integer<To>(ceil(a)); }  \
  inline From __##name##2##From##_rn(To a) { return a; }
EMULATOR_CONVERSIONS(float, int, int)
EMULATOR_CONVERSIONS(float, uint, unsigned)
EMULATOR_CONVERSIONS(float, ll, long long)
EMULATOR_CONVERSIONS(float, ull, unsigned long long)
EMULATOR_CONVERSIONS(double, int, int)
EMULATOR_CONVERSIONS(double, uint, unsigned)
EMULATOR_CONVERSIONS(double, ll, long long)
EMULATOR_CONVERSIONS(double, ull, unsigned long long)

inline float __double2float_rn(double a) { return a; }
inline float __double2float_ru(double a) { return float(a) < a ? nextafterf(a, INFINITY) : a; }
inline float __double2float_rd(double a) { return -__double2float_ru(-a); }

#define EMULATOR_BIT_CASTS(Real, name, Integer)                                          \
  inline Integer __##Real##_as_##name(Real a) { return emulator::bit_cast<Integer>(a); } \
  inline Real __##name##_as_##Real(Integer a) { return emulator::bit_cast<Real>(a); }
EMULATOR_BIT_CASTS(float, int, int)
EMULATOR_BIT_CASTS(float, uint, unsigned)
EMULATOR_BIT_CASTS(double, longlong, long long)

inline int __double2hiint(double a) { return __double_as_longlong(a) >> 32; }
inline int __double2loint(double a) { return __double_as_longlong(a); }
inline double __hiloint2double(unsigned high, unsigned low) {
  return __longlong_as_double(uint64_t(high) << 32 | low);
}

inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }
inline int __ffs(int a) { return __builtin_ffs(a); }
inline int __ffsll(long long a) { return __builtin_ffsll(a); }
inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
inline int __clzll(long long a) { return a ? __builtin_clzll(a) : 64; }
inline int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline unsigned long long __umul64hi(uint64_t a, uint64_t b) { return __uint128_t(a) * b >> 64; }

inline unsigned long long __brevll(unsigned long long a) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; bit++) reversed = reversed << 1 | (a >> bit & 1);
  return reversed;
}
inline unsigned __brev(unsigned a) { return __brevll(a) >> 32; }

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t(high) << 32 | low) << shift % 32 >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t(high) << 32 | low) >> shift % 32;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  uint64_t bytes = uint64_t(high) << 32 | low;
  unsigned picked = 0;
  for (int k = 0; k < 4; k++) picked |= (bytes >> 8 * (selectors >> 4 * k & 7) & 0xff) << 8 * k;
  return picked;
}
