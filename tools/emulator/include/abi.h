// What compiled modules and the stand-in driver know of each other.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace emulator {

// As f32 or f64 these bytes are NaN, and as an unsigned index far out of range.
constexpr unsigned char POISON = 0xff;
constexpr int LANES = 32;

struct Dim {
  unsigned x, y, z;
};

struct Thread;

// Computes the `result` of each lane in `present` from their `value` and `source`.
using Combine = void (*)(Thread* lanes, uint32_t present);

struct Scheduling {
  uint64_t (*meet_warp)(Thread*, uint32_t mask, Combine);
  unsigned (*meet_block)(Thread*, bool vote);  // Counts the true votes.
  void (*meet_grid)(Thread*);
  void (*yield)(Thread*);
  void (*trap)(Thread*);
};

struct BlockView {
  Dim index, size, grid;
  char *static_shared, *dynamic_shared;
  const Scheduling* scheduling;
};

struct Thread {
  Dim index;
  int polls_left;
  BlockView* block;
  uint64_t value, result;
  unsigned source;
  // The rest is the scheduler's.
  uint32_t mask;
  Combine combine;
  void* stack_pointer;
};

struct Kernel {
  const char* name;
  unsigned most_threads;
  size_t parameter_count;
  const size_t* parameter_sizes;
  void (*run)(Thread*, void* const* arguments);
  const Kernel* next;
};

// The lanes of a mask, for a range-based `for`.
struct Lanes {
  uint32_t left;
  Lanes begin() const { return *this; }
  Lanes end() const { return {0}; }
  bool operator!=(Lanes other) const { return left != other.left; }
  void operator++() { left &= left - 1; }
  int operator*() const { return __builtin_ctz(left); }
};

}  // namespace emulator
