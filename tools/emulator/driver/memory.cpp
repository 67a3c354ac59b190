// Device memory. Each allocation starts poisoned and ends at an unmapped page, and no address is
// used twice, so that overruns and uses after free fault.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "driver.h"

namespace emulator {
namespace {

constexpr size_t ADDRESS_SPACE = size_t(1) << 42;
constexpr size_t GUARD = 4 * PAGE;
// Enough for any vector type. A card gives 256, which would hide more overruns.
constexpr size_t ALIGNMENT = 16;
constexpr int RESERVE = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Heap {
  std::mutex lock;
  char* start = static_cast<char*>(mmap(nullptr, ADDRESS_SPACE, PROT_NONE, RESERVE, -1, 0));
  size_t passed = GUARD, used = 0;
  std::map<const char*, size_t> live;
};

// Never destroyed, as other threads may still free while the process exits.
Heap& heap = *new Heap;

bool is_poison(const char* from, const char* to) {
  return std::all_of(from, to, [](unsigned char byte) { return byte == POISON; });
}

}  // namespace

Status allocate(char** address, size_t bytes) {
  size_t mapped = round_up(bytes, PAGE);
  std::lock_guard hold(heap.lock);
  if (bytes > MEMORY_BYTES - heap.used || heap.passed + mapped + GUARD > ADDRESS_SPACE) {
    return OUT_OF_MEMORY;
  }
  char* pages = heap.start + heap.passed;
  int flags = RESERVE | MAP_FIXED | MAP_POPULATE;
  if (mmap(pages, mapped, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED) return OUT_OF_MEMORY;
  memset(pages, POISON, mapped);
  *address = pages + mapped - round_up(bytes, ALIGNMENT);
  heap.passed += mapped + GUARD;
  heap.used += bytes;
  heap.live[*address] = bytes;
  return SUCCESS;
}

Status release(char* address) {
  std::lock_guard hold(heap.lock);
  auto found = heap.live.find(address);
  if (found == heap.live.end()) return refuse(ILLEGAL_ADDRESS, "a free of no allocation");
  size_t bytes = found->second, mapped = round_up(bytes, PAGE);
  char *end = address + round_up(bytes, ALIGNMENT), *pages = end - mapped;
  bool intact = is_poison(pages, address) && is_poison(address + bytes, end);
  mmap(pages, mapped, PROT_NONE, RESERVE | MAP_FIXED, -1, 0);
  heap.used -= bytes;
  heap.live.erase(found);
  if (intact) return SUCCESS;
  return refuse(ILLEGAL_ADDRESS, "a kernel wrote just outside an allocation of %zu bytes", bytes);
}

Status check_range(const char* address, size_t bytes) {
  std::lock_guard hold(heap.lock);
  auto after = heap.live.upper_bound(address);
  if (after != heap.live.begin()) {
    auto [start, size] = *--after;
    if (bytes <= size && size_t(address - start) <= size - bytes) return SUCCESS;
  }
  return bytes ? refuse(INVALID_VALUE, "a copy or fill of %zu bytes is in no allocation", bytes)
               : SUCCESS;
}

size_t free_bytes() {
  std::lock_guard hold(heap.lock);
  return MEMORY_BYTES - heap.used;
}

std::string describe_address(const char* address) {
  std::lock_guard hold(heap.lock);
  for (auto [start, bytes] : heap.live) {
    ptrdiff_t offset = address - start;
    if (offset > -ptrdiff_t(GUARD / 2) && offset < ptrdiff_t(bytes + GUARD / 2)) {
      return "byte " + std::to_string(offset) + " of an allocation of " + std::to_string(bytes);
    }
  }
  if (size_t(address) < PAGE) return "a null or wild pointer";
  if (size_t(address - heap.start) < heap.passed) return "freed memory, or far out of bounds";
  return "memory beyond dynamic shared memory, or far out of bounds";
}

}  // namespace emulator
