// Copies from global to shared memory that need no registers, so that many can be in flight.
#pragma once

#include "common.cuh"

template <class T>
DEVICE void start_copy(T* to, const T* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(u32(__cvta_generic_to_shared(to))),
               "l"(from), "n"(sizeof(T))
               : "memory");
#else
  *to = *from;
#endif
}

// Every thread of the block calls this, and then sees all their copies.
DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}
