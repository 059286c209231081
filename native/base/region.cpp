#include "base/region.hpp"

namespace ms {

std::size_t Region::bytes() const {
  std::int64_t bytes = itemsize;
  for (const std::int64_t extent : shape) bytes *= extent;
  return static_cast<std::size_t>(bytes);
}

bool Region::is_contiguous() const {
  if (!rows.empty()) return false;
  const Region packed = packed_at(base);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != packed.strides[axis]) return false;
  }
  return true;
}

Region Region::packed_at(std::byte* address) const {
  Region packed{address, itemsize, shape, strides, {}};
  std::int64_t stride = itemsize;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    packed.strides[axis] = stride;
    stride *= shape[axis];
  }
  return packed;
}

}  // namespace ms
