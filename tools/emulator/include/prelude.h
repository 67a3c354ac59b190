// What nvcc gives every .cu file unasked: keywords, thread indices, barriers and intrinsics.
#pragma once

#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <type_traits>
#include <utility>

#include "abi.h"

#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) assert(condition)

#define threadIdx (emulator::self->index)
#define blockIdx (emulator::self->block->index)
#define blockDim (emulator::self->block->size)
#define gridDim (emulator::self->block->grid)
constexpr int warpSize = emulator::LANES;

// The driver looks for this list.
extern "C" {
__attribute__((visibility("default"))) const emulator::Kernel* emulator_kernels;
}

namespace emulator {

// A callee-saved register, so it changes with the fiber at no cost.
register Thread* self asm("r15");

inline const Scheduling& scheduling() { return *self->block->scheduling; }

inline void yield_now_and_then() {
  if (--self->polls_left < 0) scheduling().yield(self);
}

// Lets other threads run, in case this one is waiting for them.
constexpr void poll() {
  if (!__builtin_is_constant_evaluated()) yield_now_and_then();
}

template <class To, class From>
To bit_cast(From from) {
  To to{};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

// Keeps a parameter out of template deduction, so that it converts as with CUDA's overloads.
template <class T>
using Plain = std::remove_cv_t<T>;

template <class... Rest>
constexpr unsigned first(unsigned value, Rest...) {
  return value;
}

template <auto kernel>
struct Entry;

template <class... Parameter, void (*kernel)(Parameter...)>
struct Entry<kernel> : Kernel {
  static constexpr size_t sizes[] = {sizeof(Parameter)..., 0};

  Entry(const char* name, unsigned most_threads)
      : Kernel{name, most_threads, sizeof...(Parameter), sizes, start, emulator_kernels} {
    emulator_kernels = this;
  }

  static void start(Thread* thread, void* const* arguments) {
    self = thread;
    call(arguments, std::index_sequence_for<Parameter...>());
  }

  template <size_t... at>
  __attribute__((no_sanitize("undefined"))) static void call(void* const* arguments,
                                                             std::index_sequence<at...>) {
    kernel(*static_cast<Parameter*>(arguments[at])...);
  }
};

}  // namespace emulator

// `__shared__` becomes `thread_local`. Standing in for the C library's lookup gives each block,
// and not each host thread, its own copy.
extern "C" void* __tls_get_addr(const size_t* module_and_offset) {
  return emulator::self->block->static_shared + module_and_offset[1];
}

inline int __syncthreads_count(int vote) {
  return emulator::scheduling().meet_block(emulator::self, vote);
}
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline void __syncthreads() { __syncthreads_count(0); }
inline void __nanosleep(unsigned) { emulator::scheduling().yield(emulator::self); }
inline long long clock64() { return __builtin_ia32_rdtsc(); }

[[noreturn]] inline void __trap() {
  emulator::scheduling().trap(emulator::self);
  __builtin_unreachable();
}

#include "device_maths.h"
#include "device_memory.h"
#include "device_warp.h"

struct EndOfPrelude;
