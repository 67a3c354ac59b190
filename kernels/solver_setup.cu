// The simple preconditioners' numbers, as `src/solver/preconditioner.rs` describes them.
#include "sparse.cuh"

// As in `src/solver/steps.rs`.
constexpr int LARGEST_BLOCK = 8;

struct Inversion {
  const f64* diagonal;
  const f64* row_maxima;
  f64 of_empty_row, least_share;
  u64 keeps_sign;

  DEVICE f64 at(u32 i) const {
    f64 entry = diagonal[i], maximum = row_maxima[i] != 0 ? row_maxima[i] : of_empty_row;
    f64 size = entry != 0 ? max(fabs(entry), least_share * maximum) : maximum;
    return (keeps_sign && entry < 0 ? -1 : 1) / size;
  }
};

KERNEL solver_jacobi(const Inversion inversion, u32 rows, f64* inverse) {
  if (thread_index() < rows) inverse[thread_index()] = inversion.at(thread_index());
}

// A thread inverts a block by Gauss-Jordan steps, or takes its diagonal if a pivot is unfit.
KERNEL solver_block_jacobi(const CsrView<f64> a, const Inversion inversion, f64 sign, u32 side,
                           u32* starts, u32* columns, f64* values) {
  if (thread_index() * side >= a.rows) return;
  u32 first = thread_index() * side, size = min(side, a.rows - first);
  f64 block[LARGEST_BLOCK][LARGEST_BLOCK] = {};
  for (u32 i = 0; i < size; i++) {
    for (u32 k = a.starts[first + i]; k < a.starts[first + i + 1]; k++) {
      if (a.columns[k] - first < size) block[i][a.columns[k] - first] = sign * a.values[k];
    }
  }
  bool fit = true;
  for (u32 k = 0; k < size && fit; k++) {
    f64 pivot = block[k][k];
    fit = pivot * inversion.at(first + k) > 1e-8;
    block[k][k] = 1;
    for (u32 j = 0; j < size; j++) block[k][j] /= pivot;
    for (u32 i = 0; i < size; i++) {
      if (i == k) continue;
      f64 multiple = block[i][k];
      block[i][k] = 0;
      for (u32 j = 0; j < size; j++) block[i][j] -= multiple * block[k][j];
    }
  }
  for (u32 i = 0; i < size; i++) {
    u32 start = starts[first + i] = first * side + i * size;
    for (u32 j = 0; j < size; j++) {
      columns[start + j] = first + j;
      values[start + j] = fit ? block[i][j] : i == j ? inversion.at(first + i) : 0;
    }
  }
  if (first + size == a.rows) starts[a.rows] = first * side + size * size;
}

KERNEL solver_find_non_finite(const f64* values, u64 count, u64* first) {
  if (thread_index() < count && !isfinite(values[thread_index()])) atomicMin(first, thread_index());
}

// Noise between -1 and 1, as `noise_at` in `src/solver/cpu/setup.rs`.
KERNEL solver_noise(f64* values, u64 count) {
  u64 bits = (thread_index() + 1) * 0x9e3779b97f4a7c15ull;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
  if (thread_index() < count) values[thread_index()] = f64(i64(bits)) * 0x1p-63;
}
