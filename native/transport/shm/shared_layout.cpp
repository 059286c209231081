#include "transport/shm/shared_layout.hpp"

#include <map>

#include "base/shared_heap.hpp"

namespace ms::shared_layout {
namespace {

// Below this size, the handshake of a direct write costs more than the second copy of staging.
constexpr std::size_t kSmallest = std::size_t{32} << 10;
// Shorter rows would share cache lines with cells that the receiver is using.
constexpr std::int64_t kLongRow = 256;

// Returns the bytes from the base to the last element's end, unless a stride is negative or huge.
std::optional<std::uint64_t> reach_of(const Region& region) {
  std::uint64_t reach = region.itemsize;
  for (std::size_t axis = 0; axis < region.shape.size(); ++axis) {
    std::uint64_t span = 0;
    if (region.strides[axis] < 0 ||
        __builtin_mul_overflow(region.shape[axis] - 1, region.strides[axis], &span) ||
        __builtin_add_overflow(reach, span, &reach)) {
      return std::nullopt;
    }
  }
  return reach;
}

bool has_long_rows(const Region& region) {
  std::int64_t run = region.itemsize;
  for (std::size_t axis = region.shape.size(); axis-- > 0;) {
    if (region.strides[axis] != run) break;
    run *= region.shape[axis];
  }
  return run >= kLongRow;
}

}  // namespace

Bytes describe(const Message& message) {
  if (message.bytes < kSmallest) return {};
  Writer out;
  std::size_t in_long_rows = 0;
  for (const Region& region : message.payload.regions()) {
    if (region.bytes() == 0) continue;
    const auto array = shared_heap::allocation_of(region.base);
    if (!array || !region.rows.empty() || !reach_of(region)) return {};
    out.put(array->extent).put(array->offset);
    for (const std::int64_t stride : region.strides) out.put(stride);
    if (has_long_rows(region)) in_long_rows += region.bytes();
  }
  return in_long_rows >= message.bytes - message.bytes / 4 ? out.take() : Bytes{};
}

Copy write_into(std::string_view description, const SharedFile& peer, const Message& message,
                std::vector<Mapping>& mappings) {
  Reader in(description);
  const std::uint64_t committed = peer.committed_bytes();
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::byte*> arrays;
  Copy copy;
  for (const Region& source : message.payload.regions()) {
    if (source.bytes() == 0) continue;
    const auto extent = in.get<Extent>();
    const auto offset = in.get<std::uint64_t>();
    Region target = source.packed_at(nullptr);
    for (std::int64_t& stride : target.strides) stride = in.get<std::int64_t>();
    const auto reach = reach_of(target);
    if (!reach || offset > extent.bytes || *reach > extent.bytes - offset) throw Reader::damaged();
    if (extent.bytes > committed) throw Reader::damaged();  // Mapping it would allocate the holes.

    std::byte*& array = arrays[{extent.offset, extent.bytes}];
    if (array == nullptr) array = mappings.emplace_back(peer.map(extent)).data();
    target.base = array + offset;
    copy.append(target, source);
  }
  return copy;
}

}  // namespace ms::shared_layout
