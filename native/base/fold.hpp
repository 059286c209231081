#pragma once

#include <cstddef>

#include "base/element.hpp"

namespace ms {

// A collective's arithmetic, on contiguous elements: target = op(with, source) / divisor. Without a
// `with` it only converts and divides. 16-bit floats are combined in float32, and an operand that
// is wide stays that. In place of a `with`, the source may hold several terms, end to end.
struct Fold {
  ms_op op = MS_OP_SUM;
  Element element = Element::kFloat32;
  bool is_target_wide = false;
  bool is_with_wide = false;
  bool is_source_wide = false;
  int divisor = 0;  // none
  int terms = 1;
  std::size_t term_bytes = 0;

  [[nodiscard]] std::size_t size(bool is_wide) const {
    return is_wide && is_half(element) ? sizeof(float) : size_of(element);
  }

  // Takes elements [first, last). The target may be the same as an operand of its width.
  void run(std::byte* target, const std::byte* with, const std::byte* source, std::size_t first,
           std::size_t last) const;
};

}  // namespace ms
