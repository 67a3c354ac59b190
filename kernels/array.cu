// Element-wise work on arrays of any dtype. The structs are those of src/array/steps.rs.
#include "common.cuh"

constexpr int MAX_AXES = 16;
constexpr int TERMS_PER_PASS = 4;
// Each thread loads this many elements before it uses one, which hides the memory's latency.
constexpr int PER_THREAD = 4;

enum Dtype : u32 { F64, F32, I32, I64 };

#define EACH(k) _Pragma("unroll") for (int k = 0; k < PER_THREAD; k++)

struct Place {
  void* address;
  f64 constant;
  Dtype dtype;
  u32 step;

  template <class Stored, class T>
  DEVICE void load_as(const u64 (&at)[PER_THREAD], T (&values)[PER_THREAD]) const {
    EACH(k) values[k] = T(static_cast<const Stored*>(address)[step ? at[k] : 0]);
  }

  template <class T>
  DEVICE void load(const u64 (&at)[PER_THREAD], T (&values)[PER_THREAD]) const {
    if (!address) {
      EACH(k) values[k] = T(constant);
    } else if (dtype == F64) {
      load_as<f64>(at, values);
    } else if (dtype == F32) {
      load_as<f32>(at, values);
    } else if (dtype == I32) {
      load_as<i32>(at, values);
    } else {
      load_as<i64>(at, values);
    }
  }

  template <class T>
  DEVICE void store(u64 at, T value) const {
    if (dtype == F64) static_cast<f64*>(address)[at] = f64(value);
    if (dtype == F32) static_cast<f32*>(address)[at] = f32(value);
    if (dtype == I32) static_cast<i32*>(address)[at] = i32(value);
    if (dtype == I64) static_cast<i64*>(address)[at] = i64(value);
  }
};

struct Walk {
  u64 count, rank;
  struct {
    u64 length, target_stride, source_stride;
  } axes[MAX_AXES];
};

struct Pass {
  Place offset;
  struct {
    Place array, scale, over;
  } terms[TERMS_PER_PASS];
  u64 term_count;
};

// A thread's elements in one tile. Those past the end repeat its first, so loads need no test.
struct Elements {
  u64 at[PER_THREAD];
  bool real[PER_THREAD];

  DEVICE Elements(u64 tile, u64 count) {
    u64 first = tile * blockDim.x * PER_THREAD + threadIdx.x;
    EACH(k) {
      real[k] = first + k * blockDim.x < count;
      at[k] = real[k] ? first + k * blockDim.x : first;
    }
  }
};

KERNEL array_fill(Place target, u64 count, u64 bits) {
  Elements mine(blockIdx.x, count);
  target.dtype = target.dtype == F64 || target.dtype == I64 ? I64 : I32;
  EACH(k) if (mine.real[k]) target.store(mine.at[k], i64(bits));
}

template <class Via>
DEVICE void copy_via(Place target, const u64 (&to)[PER_THREAD], Place source,
                     const u64 (&from)[PER_THREAD], const Elements& mine) {
  Via values[PER_THREAD];
  source.load(from, values);
  EACH(k) if (mine.real[k]) target.store(to[k], values[k]);
}

KERNEL array_copy(Place target, Place source, const __grid_constant__ Walk walk) {
  Elements mine(blockIdx.x, walk.count);
  if (!mine.real[0]) return;
  u64 rest[PER_THREAD], to[PER_THREAD] = {}, from[PER_THREAD] = {};
  EACH(k) rest[k] = mine.at[k];
  for (int axis = 0; axis < walk.rank; axis++) {
    u64 length = walk.axes[axis].length;
    EACH(k) {
      u64 above = axis + 1 < walk.rank ? rest[k] / length : 0, index = rest[k] - above * length;
      to[k] += index * walk.axes[axis].target_stride;
      from[k] += index * walk.axes[axis].source_stride;
      rest[k] = above;
    }
  }
  if (source.dtype == F64 || source.dtype == F32) {
    copy_via<f64>(target, to, source, from, mine);
  } else {
    copy_via<i64>(target, to, source, from, mine);
  }
}

KERNEL array_combine(Place target, u64 count, const __grid_constant__ Pass pass) {
  Elements mine(blockIdx.x, count);
  if (!mine.real[0]) return;
  f64 sum[PER_THREAD], array[PER_THREAD], scale[PER_THREAD], over[PER_THREAD];
  pass.offset.load(mine.at, sum);
  for (int term = 0; term < pass.term_count; term++) {
    pass.terms[term].array.load(mine.at, array);
    pass.terms[term].scale.load(mine.at, scale);
    // Unfused, so that the result has the bits of the formula as it is written.
    EACH(k) array[k] = __dmul_rn(array[k], scale[k]);
    if (pass.terms[term].over.address || pass.terms[term].over.constant != 1) {
      pass.terms[term].over.load(mine.at, over);
      EACH(k) array[k] /= over[k];
    }
    EACH(k) sum[k] += array[k];
  }
  EACH(k) if (mine.real[k]) target.store(mine.at[k], sum[k]);
}

// Leaves one sum for each block.
KERNEL __launch_bounds__(1024) array_dot(Place x, Place y, u64 count, f64* sums) {
  f64 sum = 0, xs[PER_THREAD], ys[PER_THREAD];
  for (u64 tile = blockIdx.x;; tile += gridDim.x) {
    Elements mine(tile, count);
    if (!mine.real[0]) break;
    x.load(mine.at, xs);
    y.load(mine.at, ys);
    EACH(k) if (mine.real[k]) sum += xs[k] * ys[k];
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

KERNEL array_find_non_integer(const f64* values, u64 count, f64 bound, u64* first) {
  u64 i = thread_index();
  if (i >= count) return;
  f64 value = values[i];
  if (!(value == trunc(value) && value >= -bound && value < bound)) atomicMin(first, i);
}
