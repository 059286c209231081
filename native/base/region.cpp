#include "base/region.hpp"

#include <algorithm>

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

Region Region::as_bytes() const {
  Region merged{base, 1, {itemsize}, {1}};
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1 || strides[axis] == merged.shape.front() * merged.strides.front()) {
      merged.shape.front() *= shape[axis];
    } else {
      merged.shape.insert(merged.shape.begin(), shape[axis]);
      merged.strides.insert(merged.strides.begin(), strides[axis]);
    }
  }
  return merged;
}

std::vector<Region> Region::slice(std::int64_t first, std::int64_t last) const {
  std::vector<Region> pieces;
  while (first < last) {
    // Takes whole steps along the outermost axis that allows one.
    Region piece = *this;
    auto step = static_cast<std::int64_t>(bytes()) / itemsize;
    for (std::size_t axis = 0;; ++axis) {
      step /= shape[axis];
      const std::int64_t index = first / step % shape[axis];
      const bool fits = first % step == 0 && last - first >= step;
      piece.base += index * strides[axis];
      piece.shape[axis] = fits ? std::min((last - first) / step, shape[axis] - index) : 1;
      if (!fits) continue;
      first += piece.shape[axis] * step;
      break;
    }
    pieces.push_back(std::move(piece));
  }
  return pieces;
}

}  // namespace ms
