// What a product does with each row's sum.
#pragma once

#include "layouts.cuh"

// y = weights (alpha A x + beta u) + gamma v. Any of `weights`, `u` and `v` may be null.
template <class T>
struct Vectors {
  const T* x;
  T* y;
  const T* u;
  const T* v;
  const T* weights;
  u64 width;
  T alpha, beta, gamma, padding;

  DEVICE void finish(u32 row, u64 at, T sum) const {
    T first = u ? u[at] : T(0), second = v ? __ldg(v + at) : T(0);
    T weight = weights ? __ldg(weights + row) : T(1);
    y[at] = weight * (alpha * sum + beta * first) + gamma * second;
  }
};
