// What a product does with each row's sum.
#pragma once

#include "layouts.cuh"

constexpr int BLOCKS_PER_SM = 2;

// y = alpha A x + beta u + gamma v, where `u` and `v` may be null.
template <class T>
struct Vectors {
  const T* x;
  T* y;
  const T* u;
  const T* v;
  T alpha, beta, gamma, padding;

  // The vectors are read as arrays of V, and place(i) is the element that belongs to row i.
  template <class V, class Layout, class Crew, class Place>
  DEVICE void multiply(const Layout& a, Crew crew, Place place, bool stores) const {
    auto element = [&](const T* vector, u32 i) {
      return reinterpret_cast<const V*>(vector)[place(i)];
    };
    struct Terms {
      V u, v;
    };
    a.deal_rows(
        crew, [&](u32 j) { return element(x, j); },
        [&](u32 i) { return Terms{u ? element(u, i) : V(), v ? element(v, i) : V()}; },
        [&](u32 i, V sum, const Terms& terms) {
          V result = alpha * sum;
          result += beta * terms.u, result += gamma * terms.v;
          if (stores) reinterpret_cast<V*>(y)[place(i)] = result;
        });
  }
};
