// The layouts of a sparse matrix, each a struct that a kernel takes by value. All offer:
//
//   for_each_row(x, finish)          Calls finish(i, sum over j of a_ij x(j)) once for each row,
//                                    always from the same thread. The sum has that product's type.
//   for_each_row(x, before, finish)  Calls finish(i, sum, before(i)). `before` comes ahead of the
//                                    sum, so what it loads is there in time. It may be called
//                                    again.
//
// Every thread of the grid must call it, in blocks of a power of two from 32 to PRODUCT_THREADS.
#pragma once

#include "layout_csr.cuh"
#include "layout_diagonals.cuh"
#include "layout_sliced.cuh"

// X(suffix of the kernel's name, struct template)
#define FOR_EACH_LAYOUT(X)      \
  X(csr, CsrLayout)             \
  X(sliced, SlicedLayout)       \
  X(diagonals, DiagonalsLayout) \
  X(stencil, StencilLayout)
