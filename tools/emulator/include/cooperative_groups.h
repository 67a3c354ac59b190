// The one part of cooperative groups that the kernels use.
#pragma once

namespace cooperative_groups {

struct grid_group {
  void sync() const { emulator::scheduling().meet_grid(emulator::self); }
};

inline grid_group this_grid() { return {}; }

}  // namespace cooperative_groups
