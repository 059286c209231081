#include "base/shared_heap.hpp"

#include <map>
#include <mutex>

namespace ms::shared_heap {
namespace {

struct Allocation {
  Extent extent;
  Mapping mapping;
};

struct Heap {
  std::mutex mutex;
  std::map<const std::byte*, Allocation> allocations;
};

Heap& heap() {
  static auto* const heap = new Heap;  // arrays may be dropped after static destructors have run
  return *heap;
}

}  // namespace

void* allocate(std::size_t bytes) {
  SharedFile& file = *SharedFile::own();
  Allocation allocation{file.reserve(bytes), {}};
  try {
    file.commit(allocation.extent);
    allocation.mapping = file.map(allocation.extent);
  } catch (...) {
    file.release(allocation.extent);
    throw;
  }
  allocation.mapping.prefer_huge_pages();
  std::byte* address = allocation.mapping.data();
  const std::scoped_lock lock(heap().mutex);
  heap().allocations.emplace(address, std::move(allocation));
  return address;
}

void free(void* address) {
  std::unique_lock lock(heap().mutex);
  const auto entry = heap().allocations.extract(static_cast<std::byte*>(address));
  lock.unlock();
  if (!entry.empty()) SharedFile::own()->release(entry.mapped().extent);
}

std::optional<Extent> locate(std::span<const std::byte> memory) {
  const std::scoped_lock lock(heap().mutex);
  const auto after = heap().allocations.upper_bound(memory.data());
  if (after == heap().allocations.begin()) return std::nullopt;
  const auto& [start, allocation] = *std::prev(after);
  const auto offset = static_cast<std::uint64_t>(memory.data() - start);
  if (offset + memory.size() > allocation.extent.bytes) return std::nullopt;
  return Extent{allocation.extent.offset + offset, memory.size()};
}

}  // namespace ms::shared_heap
