#pragma once

#include <cstddef>

#include "base/element.hpp"

namespace ms {

// A collective's arithmetic, on contiguous elements: target = op(with, source) / divisor. Without a
// `with` it only converts and divides. In place of a `with`, the source may hold several terms, end
// to end.
//
// An array that is wide holds partial results, in a form that cannot overflow (partials.hpp). Those
// of 16-bit floats are float32, and those of an integer average are larger integers. Those of a sum
// of floats have headroom, and those of a product of floats have an exponent of their own.
struct Fold {
  // With the partial results that a reduction of so many `terms` needs.
  static Fold of(Arithmetic arithmetic, int terms);

  Op op = Op::kSum;
  Element element = Element::kFloat32;
  std::size_t wide_size = sizeof(float);
  unsigned headroom = 0;  // in binades; none
  bool is_target_wide = false;
  bool is_with_wide = false;
  bool is_source_wide = false;
  int divisor = 0;  // none
  int terms = 1;
  std::size_t term_bytes = 0;

  [[nodiscard]] std::size_t size(bool is_wide) const {
    return is_wide ? wide_size : size_of(element);
  }

  [[nodiscard]] bool multiplies_floats() const { return op == Op::kProd && !is_integer(element); }

  [[nodiscard]] bool has_exponents() const {
    return multiplies_floats() && wide_size == 2 * computed_size_of(element);
  }

  // Whether it is just `op` on two arrays of one type. Two real numbers have no partial result.
  [[nodiscard]] bool is_plain(bool has_with) const {
    const bool has_partials = is_target_wide || is_with_wide || is_source_wide;
    const bool keeps_size = wide_size == size_of(element) || (has_exponents() && !has_partials);
    return has_with && divisor == 0 && keeps_size && !is_half(element) &&
           (headroom == 0 || !has_partials) && !(op == Op::kProd && is_complex(element));
  }

  // Takes elements [first, last). The target may be the same as an operand of its width.
  void run(std::byte* target, const std::byte* with, const std::byte* source, std::size_t first,
           std::size_t last) const;
};

}  // namespace ms
