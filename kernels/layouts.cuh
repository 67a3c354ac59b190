// The layouts of a sparse matrix, each a struct that a kernel takes by value. All offer:
//
//   for_each_row(x, finish)  Calls finish(i, sum over j of a_ij x(j)) once for each row, always
//                            from the same thread. Every thread of the grid must call it, in
//                            blocks of at most PRODUCT_THREADS.
//   row(i, x)                That sum for one row, or 0 past the last. A whole warp must call it,
//                            with 32 consecutive rows that start at a multiple of 32.
//   for_each_entry(i, visit) Calls visit(j, a_ij) along row i, under the same rule. The warp stays
//                            together, so a row with nothing to give at some step gets a zero.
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
