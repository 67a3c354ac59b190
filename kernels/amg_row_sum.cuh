// A sum of sparse rows, which one warp keeps in a hash table in shared memory.
//
// Nothing depends on the order in which lanes run. Lanes that want the same vacant slot leave it to
// the least column, and the rows that share a step add their values one after another.
#pragma once

#include "amg.cuh"

// A lane's row, and the factor with which it enters a sum.
struct Term {
  u32 first = 0, length = 0;
  f64 factor = 0;

  template <class T>
  DEVICE static Term of(const CsrView<T>& b, u32 row, f64 factor) {
    u32 first = __ldg(b.starts + row);
    return {first, __ldg(b.starts + row + 1) - first, factor};
  }
};

// Each warp has `rows_per_warp` consecutive rows, and each of its first lanes looks at one of them.
DEVICE u32 row_of_lane(u32 rows, u32 rows_per_warp) {
  u64 row = thread_index() / WARP * rows_per_warp + lane_index();
  return lane_index() < rows_per_warp && row < rows ? u32(row) : NO_INDEX;
}

// The whole warp calls visit(lane) for each lane that wants it.
template <class Visit>
DEVICE void for_each_lane(bool wanted, Visit visit) {
  for (u32 left = __ballot_sync(FULL_WARP, wanted); left; left &= left - 1) visit(__ffs(left) - 1);
}

// A table that this many columns fill to no more than half, if there is room for one.
DEVICE u32 slots_for(u32 columns, u32 most) {
  return columns <= WARP / 2 ? WARP : min(most, 4u << (31 - __clz(min(columns, most) - 1)));
}

// Without `VALUES` it only counts columns.
template <bool VALUES>
struct RowSum {
  f64* sums;
  u32* columns;
  u32 slots, count;

  // The slots from `offset` on, of the `capacity` that each warp of the block has.
  DEVICE RowSum(u32 capacity, u32 offset) {
    u32 before = warp_index() * capacity + offset, all = blockDim.x / WARP * capacity;
    sums = dynamic_shared<f64>() + before;
    columns = reinterpret_cast<u32*>(dynamic_shared<f64>() + (VALUES ? all : 0)) + before;
  }

  DEVICE void clear(u32 new_slots) {
    slots = new_slots;
    count = 0;
    __syncwarp();
    for (u32 slot = 4 * lane_index(); slot < slots; slot += 4 * WARP)
      *reinterpret_cast<uint4*>(columns + slot) = {NO_INDEX, NO_INDEX, NO_INDEX, NO_INDEX};
    for (u32 slot = 2 * lane_index(); VALUES && slot < slots; slot += 2 * WARP)
      *reinterpret_cast<double2*>(sums + slot) = {0, 0};
    __syncwarp();
  }

  DEVICE bool has_room(u32 more) const { return count + more <= slots - slots / 4; }

  DEVICE u32 find_or_insert(u32 column) {
    u32 slot = column * 0x9e3779b1u >> (__clz(slots) + 1), stride = 0;
    for (bool searching = column != NO_INDEX;;) {
      if (searching) {
        u32 held;
        while ((held = columns[slot]) != column && held != NO_INDEX)
          slot = (slot + ++stride) & (slots - 1);
        searching = held != column;
      }
      if (!__any_sync(FULL_WARP, searching)) return slot;
      __syncwarp();
      bool fills = searching && atomicMin(columns + slot, column) == NO_INDEX;
      count += __popc(__ballot_sync(FULL_WARP, fills));
      __syncwarp();
    }
  }

  // Adds each lane's row of `b`, 32 entries at a step. Before a step, `admit(entries)` makes sure
  // that they fit. If it cannot, this stops and returns false.
  template <class T, class Admit>
  DEVICE bool add(const CsrView<T>& b, Term term, Admit admit) {
    u32 through = warp_inclusive_scan(term.length), shift = term.first - (through - term.length);
    u32 total = __shfl_sync(FULL_WARP, through, WARP - 1);
    struct Entry {
      u32 owner, column;
      T value;
    };
    auto fetch = [&](u32 step_start) {
      u32 at = step_start + lane_index(), owner = 0;
#pragma unroll
      for (u32 reach = WARP / 2; reach; reach /= 2)
        if (__shfl_sync(FULL_WARP, through, owner + reach - 1) <= min(at, total - 1))
          owner += reach;
      u32 position = __shfl_sync(FULL_WARP, shift, owner) + at;
      return Entry{owner, at < total ? __ldg(b.columns + position) : NO_INDEX,
                   VALUES && at < total ? __ldg(b.values + position) : T(0)};
    };
    if (total == 0) return true;
    Entry next = fetch(0);
    for (u32 done = 0; done < total; done += WARP) {
      Entry entry = next;
      if (done + WARP < total) next = fetch(done + WARP);
      if (!admit(min(total - done, u32(WARP)))) return false;
      u32 slot = find_or_insert(entry.column);
      if constexpr (VALUES) {
        f64 value = __shfl_sync(FULL_WARP, term.factor, entry.owner) * entry.value;
        u32 changes =
            __ballot_sync(FULL_WARP, __shfl_down_sync(FULL_WARP, entry.owner, 1) != entry.owner);
        int own_turn = entry.column == NO_INDEX ? -1 : __popc(changes & lanes_below());
        for (int turn = __popc(changes); turn >= 0; turn--) {
          if (turn == own_turn) sums[slot] += value;
          __syncwarp();
        }
      }
    }
    return true;
  }

  // Moves the `count` sums to the front. It must be cleared before anything more is added.
  DEVICE void compact() {
    __syncwarp();
    for (u32 slot = lane_index(), placed = 0; placed < count; slot += WARP) {
      u32 column = columns[slot];
      f64 sum = VALUES ? sums[slot] : 0;
      u32 held = __ballot_sync(FULL_WARP, column != NO_INDEX);
      u32 place = placed + __popc(held & lanes_below());
      __syncwarp();
      if (column != NO_INDEX) {
        columns[place] = column;
        if (VALUES) sums[place] = sum;
      }
      placed += __popc(held);
    }
    __syncwarp();
  }
};
