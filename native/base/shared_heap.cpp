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

std::optional<Position> allocation_of(const std::byte* address) {
  const std::scoped_lock lock(heap().mutex);
  const auto after = heap().allocations.upper_bound(address);
  if (after == heap().allocations.begin()) return std::nullopt;
  const auto& [start, allocation] = *std::prev(after);
  const auto offset = static_cast<std::uint64_t>(address - start);
  if (offset >= allocation.extent.bytes) return std::nullopt;
  return Position{allocation.extent, offset};
}

std::optional<Extent> locate(std::span<const std::byte> memory) {
  const auto array = allocation_of(memory.data());
  if (!array || array->offset + memory.size() > array->extent.bytes) return std::nullopt;
  return Extent{array->extent.offset + array->offset, memory.size()};
}

}  // namespace ms::shared_heap
