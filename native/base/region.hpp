// Describes a strided array in memory, as NumPy does. It does not own the memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace ms {

struct Region {
  std::byte* base = nullptr;
  std::int64_t itemsize = 1;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;   // in bytes
  std::span<const std::int64_t> rows;  // if not empty, index i of the first axis means rows[i]

  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] bool is_contiguous() const;
  // Returns a region of the same shape, laid out in C order at `address`.
  [[nodiscard]] Region packed_at(std::byte* address) const;

  // These two take no region with `rows`. The first returns the same bytes as a region of single
  // bytes, with as few axes as can be. The last axis of that is contiguous.
  [[nodiscard]] Region as_bytes() const;
  // Returns regions that hold the elements [first, last), in C index order.
  [[nodiscard]] std::vector<Region> slice(std::int64_t first, std::int64_t last) const;
};

}  // namespace ms
