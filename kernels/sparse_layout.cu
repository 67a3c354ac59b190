// Choosing and filling the layouts. The host's side is `src/sparse/layout/`.
#include "layouts.cuh"
#include "sparse_entries.cuh"

// Numbers the distinct keys that it is given, as long as there are few. It starts as zeros.
struct SmallSet {
  static constexpr u32 SLOTS = 512;
  u32 count, failed;
  u32 numbers[SLOTS];
  u64 keys[SLOTS];

  // The slot of a key, which is not zero. The one thread that adds it calls added(its number).
  template <class Added>
  DEVICE u32 insert(u64 key, u32 most, Added added) {
    for (u32 slot = mix_bits(key) % SLOTS;; slot = (slot + 1) % SLOTS) {
      u64 held = keys[slot];
      if (held == key) return slot;
      if (count > most) return NO_INDEX;
      if (held == 0) held = atomicCAS(keys + slot, 0ull, key);
      if (held == 0) {
        u32 number = numbers[slot] = atomicAdd(&count, 1u);
        if (number < most) added(number);
      }
      if (held == 0 || held == key) return slot;
      // A cached count could keep this thread going round a full table.
      if (slot == 0 && atomicAdd(&count, 0u) > most) return NO_INDEX;
    }
  }
};

struct Outline {
  u64 slice_steps;
  u32 longest_row, diagonals;
  u32 offsets[MOST_DIAGONALS];
  SmallSet set;
};

// With a stride above 1 it only fills the set, so that the full pass finds little to add.
KERNEL layout_outline(const u32* starts, const u32* columns, u32 rows, u32 stride,
                      Outline* outline) {
  u64 steps = 0;
  u32 longest = 0;
  for (u64 at = thread_index(); (at - lane_index()) * stride < rows; at += thread_count()) {
    u64 i = at * stride;
    u32 first = i < rows ? starts[i] : 0, length = i < rows ? starts[i + 1] - first : 0;
    for (u32 k = 0; k < length && outline->set.count <= MOST_DIAGONALS; k++) {
      u32 offset = columns[first + k] - u32(i);
      outline->set.insert(offset + 1ull, MOST_DIAGONALS, [&](u32 number) {
        outline->offsets[number] = offset;
        atomicAdd(&outline->diagonals, 1u);
      });
    }
    length = warp_max(length);
    steps += length;
    longest = max(longest, length);
  }
  if (stride > 1 || lane_index()) return;
  atomicAdd(&outline->slice_steps, steps);
  atomicMax(&outline->longest_row, longest);
  if (atomicAdd(&outline->set.count, 0u) > MOST_DIAGONALS) atomicOr(&outline->diagonals, 1u << 31);
}

KERNEL layout_flag_lengths(const u32* starts, u32 rows, u32 above, u32 up_to, u32* flags) {
  u64 i = thread_index();
  if (i < rows) flags[i] = starts[i + 1] - starts[i] > above && starts[i + 1] - starts[i] <= up_to;
}

// Finds an entry of a row longer than `above` whose column does not follow the one before.
KERNEL layout_find_gap(const u32* starts, const u32* columns, u32 rows, u32 above, u32* first) {
  if (__any_sync(FULL_WARP, __ldcg(first) != NO_INDEX)) return;
  for_each_position(starts, rows, [&](u32 i, u32 k) {
    bool is_gap =
        starts[i + 1] - starts[i] > above && k > starts[i] && columns[k] != columns[k - 1] + 1;
    if (is_gap && k < __ldcg(first)) atomicMin(first, k);
  });
}

// Offsets are in the order 0, -1, 1, -2, 2 and so on.
DEVICE u32 term_of(const u32* offsets, u32 terms, u32 offset) {
  auto key = [](u32 offset) { return offset << 1 ^ u32(i32(offset) >> 31); };
  u32 first = 0;
  for (u32 end = terms; first < end;) {
    u32 middle = (first + end) / 2;
    key(offsets[middle]) < key(offset) ? first = middle + 1 : end = middle;
  }
  return first;
}

template <class T>
DEVICE void fill_diagonals(CsrView<T> a, const DiagonalsLayout<T>& layout, u32 upper_only) {
  u64 i = thread_index();
  if (i >= a.rows) return;
  for (u32 k = a.starts[i]; k < a.starts[i + 1]; k++) {
    if (upper_only && a.columns[k] < i) continue;
    u32 term = term_of(layout.offsets, layout.terms, a.columns[k] - u32(i));
    const_cast<T*>(layout.values)[layout.places[term] + u32(i)] = a.values[k];
  }
}

// Sorts rows into kinds by a hash. Once all kinds are known, a pass that `assigns` gives each row
// its own, and makes sure that the hash told the truth.
template <class T>
DEVICE void find_kinds(CsrView<T> a, const StencilLayout<T>& layout, u32 stride, u32 assigns,
                       SmallSet* set) {
  u64 i = thread_index() * stride, hash = 0;
  if (i >= a.rows || set->count > MOST_KINDS) return;
  u32 first = a.starts[i], end = a.starts[i + 1], nonzeros = 0;
  for (u32 k = first; k < end; k++) {
    if (a.values[k] == 0) continue;
    hash += mix_bits(mix_bits(a.columns[k] - u32(i)) ^ u64(__double_as_longlong(a.values[k])));
    nonzeros++;
  }
  auto cell = [&](u32 kind, u32 term) -> T& {
    return const_cast<T*>(layout.table)[kind * layout.table_width + term];
  };
  auto term = [&](u32 k) { return term_of(layout.offsets, layout.terms, a.columns[k] - u32(i)); };
  u32 slot = set->insert(hash | 1, MOST_KINDS, [&](u32 kind) {
    for (u32 k = first; k < end; k++) cell(kind, term(k)) = a.values[k];
  });
  if (!assigns) return;
  u32 kind = set->numbers[slot];
  bool same = true;
  for (u32 k = first; k < end; k++) same &= cell(kind, term(k)) == a.values[k];
  for (u32 t = 0; t < layout.terms; t++) nonzeros -= cell(kind, t) != 0;
  if (!same || nonzeros) set->failed = 1;
  const_cast<u8*>(layout.kinds)[i] = u8(kind);
}

// Calls visit(entries, position in CSR, packet) at each step of a lane's row. After the row's end
// the packets have no entries, and are another row's.
template <class Visit>
DEVICE void for_each_step(const u32* starts, u32 rows, Visit visit) {
  u32 i = thread_index(), first = starts[min(i, rows)], end = starts[min(i + 1, rows)];
  u32 next = first_packet(__shfl_sync(FULL_WARP, first, 0), i - lane_index());
  for (u32 k = first; __any_sync(FULL_WARP, k < end); k += PACKET)
    visit(k < end ? min(end - k, u32(PACKET)) : 0, k, take_step(next, k < end, lane_index()));
}

// Numbers a slice's pages as they turn up. Each is held by the lane of that number.
struct Pages {
  u32 count = 0, own = 0;

  DEVICE u32 number(bool present, u32 page) {
    u32 number = 0;
    for (u32 left = __ballot_sync(FULL_WARP, present); left && count <= WARP;) {
      u32 sought = __shfl_sync(FULL_WARP, page, __ffs(left) - 1);
      u32 holder = __ballot_sync(FULL_WARP, lane_index() < count && own == sought);
      u32 found = holder ? __ffs(holder) - 1 : count++;
      if (lane_index() == found) own = sought;
      if (page == sought) number = found;
      left &= ~__ballot_sync(FULL_WARP, page == sought);
    }
    return number;
  }
};

KERNEL layout_slice_columns(const u32* starts, const u32* columns, u32 rows, u32* headers,
                            Codes* low, Codes* high, u32* wide_slices) {
  u64 i = thread_index();
  if (i - lane_index() >= rows) return;
  Pages pages;
  u32 length = 0;
  auto read_packet = [&](u32 entries, u32 k) {
    Pack<u32, PACKET> packet;
#pragma unroll
    for (int e = 0; e < PACKET; e++) packet.at[e] = e < entries ? columns[k + e] : 0;
    return packet;
  };
  for_each_step(starts, rows, [&](u32 entries, u32 k, u32 packet) {
    auto j = read_packet(entries, k);
    Codes codes = {};
#pragma unroll
    for (int e = 0; e < PACKET; e++) {
      u32 page = pages.number(e < entries, j.at[e] >> PAGE_BITS);
      codes.at[e / 2] |= u16(page << PAGE_BITS | j.at[e] % (1u << PAGE_BITS)) << e % 2 * 16;
    }
    if (entries) low[packet] = codes;
    length += entries;
  });
  headers[i] = (pages.count > WARP ? WIDE_SLICE : pages.own) | length << LENGTH_SHIFT;
  if (pages.count <= WARP) return;
  for_each_step(starts, rows, [&](u32 entries, u32 k, u32 packet) {
    auto j = read_packet(entries, k);
    for (int e = 0; entries && e < PACKET; e += 2) {
      low[packet].at[e / 2] = __byte_perm(j.at[e], j.at[e + 1], 0x5410);
      high[packet].at[e / 2] = __byte_perm(j.at[e], j.at[e + 1], 0x7632);
    }
  });
  if (lane_index() == 0) atomicAdd(wide_slices, 1u);
}

template <class T>
DEVICE void slice_values(CsrView<T> a, Pack<T, PACKET>* values, u32* needs_f64) {
  if (thread_index() - lane_index() >= a.rows) return;
  bool inexact = false;
  for_each_step(a.starts, a.rows, [&](u32 entries, u32 k, u32 packet) {
    Pack<T, PACKET> own;
#pragma unroll
    for (int e = 0; e < PACKET; e++) {
      own.at[e] = e < entries ? a.values[k + e] : T(0);
      inexact |= T(f32(own.at[e])) != own.at[e];
    }
    if (entries) values[packet] = own;
  });
  if (__any_sync(FULL_WARP, inexact) && lane_index() == 0 && !*needs_f64) atomicOr(needs_f64, 1u);
}

#define FILLS(T)                                                                                \
  KERNEL layout_fill_diagonals_##T(CsrView<T> a, const GRID_CONSTANT DiagonalsLayout<T> layout, \
                                   u32 upper_only) {                                            \
    fill_diagonals(a, layout, upper_only);                                                      \
  }                                                                                             \
  KERNEL layout_find_kinds_##T(CsrView<T> a, const GRID_CONSTANT StencilLayout<T> layout,       \
                               u32 stride, u32 assigns, SmallSet* set) {                        \
    find_kinds(a, layout, stride, assigns, set);                                                \
  }                                                                                             \
  KERNEL layout_slice_values_##T(CsrView<T> a, Pack<T, PACKET>* values, u32* needs_f64) {       \
    slice_values(a, values, needs_f64);                                                         \
  }                                                                                             \
  KERNEL layout_narrow_##T(const T* values, u64 n, f64 scale, f32* narrow) {                    \
    if (u64 at = thread_index(); at < n) narrow[at] = f32(values[at] * scale);                  \
  }
FILLS(f64)
FILLS(f32)
