// The scalar steps that follow a pass over the vectors, as in `src/solver/cpu/recurrences.rs`, and
// the sums that feed them.
#pragma once

#include "solver_state.cuh"

// As in `src/solver/cuda.rs`.
constexpr int SWEEP_THREADS = 512;

enum Step : u32 {
  NO_STEP,
  RESIDUAL,
  CG_DIRECTION,
  CG_ALPHA,
  CG_RESIDUAL_AND_DIRECTION,
  MINRES_OPEN,
  MINRES_DIAGONAL,
  MINRES_ROTATE,
  BICGSTAB_ALPHA,
  BICGSTAB_HALF,
  BICGSTAB_OMEGA,
  BICGSTAB_RESIDUAL,
  GMRES_RESTART,
  GMRES_ROTATE,
  GMRES_SETTLE,
};

// What all the kernels of a solve share. A vector holds `width` interleaved columns.
struct Frame {
  State* states;
  Pulse* pulses;
  f64* partials;
  u32* arrivals;
  f64* history;
  LanczosRow* lanczos;
  f64* arnoldi;
  RowSizes sizes;
  u32 rows, width, width_log2, restart;

  DEVICE u64 length() const { return u64(rows) << width_log2; }
  DEVICE u32 column() const { return threadIdx.x & (width - 1); }
  DEVICE State& state() const { return states[column()]; }
  DEVICE Journal journal() const {
    return {history ? history + column() : nullptr, lanczos + column() * LANCZOS_ROWS, width};
  }

  // GMRES keeps lines of `restart + 1` numbers: one for each column of R, and then these.
  enum Line : u32 { WEIGHTS, COSINES, SINES, TARGET, LINES };
  DEVICE f64* line(u32 index) const {
    return arnoldi + (column() * (restart + LINES) + index) * (restart + 1);
  }
};

struct Sums {
  f64 dot, square, scaled_square;
};

DEVICE void minres_open(State& s, f64 square) {
  if (!(square > 0 && isfinite(square))) return s.end(BREAKDOWN);
  s.rho = s.pivot = s.eta = sqrt(square);
  s.cosines[0] = s.cosines[1] = 1;
}

DEVICE void minres_diagonal(State& s, f64 dot) {
  s.diagonal = dot / s.rho / s.rho;
  s.c[ALPHA] = 1 / s.rho, s.c[BETA] = -s.diagonal / s.rho, s.c[GAMMA] = -s.rho / s.pivot;
}

DEVICE void minres_rotate(State& s, f64 square) {
  f64 beside = s.rho, next = sqrt(square);
  f64 below = s.cosines[0] * s.diagonal - s.cosines[1] * s.sines[0] * beside;
  f64 pivot = hypot(below, next);
  if (!isfinite(pivot)) return s.end(BREAKDOWN);
  f64 near = -(s.sines[0] * s.diagonal + s.cosines[1] * s.cosines[0] * beside) / pivot;
  f64 far = -s.sines[1] * beside / pivot;
  f64 overlap = near * s.gram[0] + far * s.gram[1];
  f64 length = 1 / squared(pivot) + near * overlap + far * (near * s.gram[1] + far * s.gram[2]);
  s.norm = max(s.norm, max(fabs(s.diagonal), next));
  if (!(length * squared(s.norm * s.flat) < 1)) return s.end(SINGULAR);
  s.gram[2] = s.gram[0], s.gram[1] = overlap, s.gram[0] = length;
  f64 cosine = below / pivot, sine = next / pivot;
  s.c[ALPHA] = 1 / (beside * pivot), s.c[BETA] = near, s.c[GAMMA] = far;
  s.c[STRIDE] = cosine * s.eta, s.c[KEPT] = sine * sine, s.c[ADDED] = -cosine * s.eta / pivot;
  s.cosines[1] = s.cosines[0], s.cosines[0] = cosine, s.sines[1] = s.sines[0], s.sines[0] = sine;
  s.eta *= -sine, s.pivot = beside, s.rho = next;
}

DEVICE void set_ratio(State& s, Slot slot, f64 above, f64 below) {
  s.c[slot] = above / below;
  if (s.c[slot] == 0 || !isfinite(s.c[slot])) s.end(BREAKDOWN);
}

DEVICE void bicgstab_direction(State& s, f64 rho) {
  if (!(fabs(rho) > 1e-30 * sqrt(s.square))) return s.end(BREAKDOWN);
  s.c[BETA] = rho / s.rho * s.c[ALPHA] / s.c[STRIDE];
  s.c[GAMMA] = -s.c[BETA] * s.c[STRIDE], s.rho = rho;
}

DEVICE void gmres_rotate(State& s, const Frame& f, f64 square) {
  u32 j = s.basis;
  f64 *h = f.line(Frame::LINES + j), *again = f.line(Frame::WEIGHTS);
  f64 *cosines = f.line(Frame::COSINES), *sines = f.line(Frame::SINES);
  f64 next = sqrt(square), below = h[0] + again[0];
  for (u32 i = 0; i < j; i++) {
    f64 entry = h[i + 1] + again[i + 1];
    h[i] = cosines[i] * below + sines[i] * entry;
    below = cosines[i] * entry - sines[i] * below;
  }
  f64 pivot = hypot(below, next);
  if (!isfinite(pivot)) return s.end(BREAKDOWN);
  s.norm = max(s.norm, pivot);
  if (pivot <= s.flat * s.norm) return s.end(SINGULAR);
  f64 cosine = below / pivot, sine = next / pivot;
  h[j] = pivot, cosines[j] = cosine, sines[j] = sine, f.line(Frame::TARGET)[j] = cosine * s.eta;
  s.c[ALPHA] = 1 / next, s.c[KEPT] = sine * sine, s.c[ADDED] = -cosine * s.eta / pivot;
  s.eta *= -sine, s.basis = j + 1;
}

DEVICE void gmres_settle(State& s, const Frame& f) {
  f64 *weights = f.line(Frame::WEIGHTS), *target = f.line(Frame::TARGET);
  for (u32 i = s.basis; i--;) {
    f64 rest = target[i];
    for (u32 j = i + 1; j < s.basis; j++) rest -= f.line(Frame::LINES + j)[i] * weights[j];
    weights[i] = rest / f.line(Frame::LINES + i)[i];
  }
  s.terms = s.basis, s.basis = 0;
}

// One thread takes a step for its column. With a constant `step`, only that case is compiled.
DEVICE void take_step(const Frame& f, Step step, Sums sums) {
  State& s = f.state();
  if (step == GMRES_SETTLE) return gmres_settle(s, f);
  if (!s.running()) return;
  bool half_way = step == BICGSTAB_HALF && meets_goal(s, sums.square, sums.scaled_square);
  bool tests = step == RESIDUAL || step == CG_RESIDUAL_AND_DIRECTION || step == BICGSTAB_RESIDUAL;
  if (tests || half_way) end_iteration(s, f.journal(), sums.square, sums.scaled_square);
  switch (s.running() ? step : NO_STEP) {
    case CG_DIRECTION:
    case CG_RESIDUAL_AND_DIRECTION:
      cg_direction(s, sums.dot);
      break;
    case CG_ALPHA:
      cg_step(s, f.journal(), sums.dot, sums.square);
      break;
    case MINRES_OPEN:
      minres_open(s, sums.dot);
      break;
    case MINRES_DIAGONAL:
      minres_diagonal(s, sums.dot);
      break;
    case MINRES_ROTATE:
      minres_rotate(s, sums.dot);
      break;
    case BICGSTAB_ALPHA:
      if (s.figures.pulse.iterations == 0) s.rho = s.square;
      set_ratio(s, ALPHA, s.rho, sums.dot);
      break;
    case BICGSTAB_OMEGA:
      set_ratio(s, STRIDE, sums.dot, sums.square);
      break;
    case BICGSTAB_RESIDUAL:
      bicgstab_direction(s, sums.dot);
      break;
    case GMRES_RESTART:
      s.eta = sqrt(s.square), s.c[ALPHA] = 1 / s.eta;
      break;
    case GMRES_ROTATE:
      gmres_rotate(s, f, sums.square);
      break;
    default:
      break;
  }
  if (tests || !s.running()) f.pulses[f.column()] = take_pulse(s);
}

template <int N>
DEVICE void warp_column_sums(f64 (&sums)[N], u32 width) {
  for (u32 step = WARP / 2; step >= width; step /= 2) {
#pragma unroll
    for (int n = 0; n < N; n++) sums[n] += __shfl_xor_sync(FULL_WARP, sums[n], step);
  }
}

// The first `width` threads get their column's sums over the block.
template <int N>
DEVICE void block_column_sums(f64 (&sums)[N], u32 width) {
  __shared__ f64 of_warps[N][SWEEP_THREADS / WARP * MOST_COLUMNS];
  warp_column_sums(sums, width);
  if (lane_index() < width) {
#pragma unroll
    for (int n = 0; n < N; n++) of_warps[n][warp_index() * width + lane_index()] = sums[n];
  }
  __syncthreads();
  if (warp_index() > 0) return;
#pragma unroll
  for (int n = 0; n < N; n++) {
    sums[n] = 0;
    for (u32 at = threadIdx.x; at < blockDim.x / WARP * width; at += WARP)
      sums[n] += of_warps[n][at];
  }
  warp_column_sums(sums, width);
}

// Adds up each column over a row of the grid, in a fixed order. It is true in one thread a
// column, which has the totals, and only after every block has stopped reading the states.
template <int N>
DEVICE bool column_totals(const Frame& f, f64 (&sums)[N]) {
  __shared__ bool last;
  block_column_sums(sums, f.width);
  if (gridDim.x == 1) return threadIdx.x < f.width;
  u32 count = gridDim.x * f.width;
  f64* partials = f.partials + blockIdx.y * N * count;
  if (warp_index() == 0) {
    if (threadIdx.x < f.width) {
#pragma unroll
      for (int n = 0; n < N; n++)
        partials[n * count + blockIdx.x * f.width + threadIdx.x] = sums[n];
      __threadfence();
    }
    __syncwarp();
    if (threadIdx.x == 0) {
      last = atomicInc(f.arrivals + blockIdx.y, gridDim.x - 1) == gridDim.x - 1;
      if (last) __threadfence();
    }
  }
  __syncthreads();
  if (!last) return false;
#pragma unroll
  for (int n = 0; n < N; n++) sums[n] = 0;
  for (u32 at = threadIdx.x; at < count; at += blockDim.x) {
#pragma unroll
    for (int n = 0; n < N; n++) sums[n] += __ldcg(partials + n * count + at);
  }
  block_column_sums(sums, f.width);
  return threadIdx.x < f.width;
}

// Calls use(at, load(at)) for this thread's elements, with several loads in flight. They are all
// of one column, since `width` divides the block's size.
template <int BATCH, class Load, class Use>
DEVICE void sweep(const Frame& f, Load load, Use use) {
  u64 length = f.length(), stride = thread_count(), at = thread_index();
  for (; at + (BATCH - 1) * stride < length; at += BATCH * stride) {
    decltype(load(at)) loaded[BATCH];
#pragma unroll
    for (int u = 0; u < BATCH; u++) loaded[u] = load(at + u * stride);
#pragma unroll
    for (int u = 0; u < BATCH; u++) use(at + u * stride, loaded[u]);
  }
  for (; at < length; at += stride) use(at, load(at));
}
