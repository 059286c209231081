// A collective's arithmetic on contiguous elements: target = op(with, source) / divisor. The source
// may hold several terms, end to end, in place of `with`. With one operand, a fold only converts
// and divides.
//
// A "wide" array holds partial results in a form that cannot overflow (partials.hpp): float32 for
// 16-bit floats, larger integers for an integer average, Headroom codes for a sum of floats, and
// Extended numbers for a product of floats.
#pragma once

#include <cstddef>

#include "base/element.hpp"

namespace ms {

struct Fold {
  // Returns a fold whose partial results are wide enough for a reduction of `terms` operands.
  static Fold of(Arithmetic arithmetic, int terms);

  Op op = Op::kSum;
  Element element = Element::kFloat32;
  std::size_t wide_size = sizeof(float);
  unsigned headroom = 0;  // in binades; 0 means none
  bool is_target_wide = false;
  bool is_with_wide = false;
  bool is_source_wide = false;
  int divisor = 0;  // 0 means no division
  int terms = 1;
  std::size_t term_bytes = 0;

  [[nodiscard]] std::size_t size(bool is_wide) const {
    return is_wide ? wide_size : size_of(element);
  }

  [[nodiscard]] bool multiplies_floats() const { return op == Op::kProd && !is_integer(element); }

  [[nodiscard]] bool has_exponents() const {
    return multiplies_floats() && wide_size == 2 * computed_size_of(element);
  }

  // Whether the fold is just `op` on two arrays of one type. A sum or product of only two real
  // numbers has no partial result, and so needs no wide form.
  [[nodiscard]] bool is_plain(bool has_with) const {
    const bool has_partials = is_target_wide || is_with_wide || is_source_wide;
    const bool keeps_size = wide_size == size_of(element) || (has_exponents() && !has_partials);
    return has_with && divisor == 0 && keeps_size && !is_half(element) &&
           (headroom == 0 || !has_partials) && !(op == Op::kProd && is_complex(element));
  }

  // Folds elements [first, last). The target may be the same array as an operand of its width.
  void run(std::byte* target, const std::byte* with, const std::byte* source, std::size_t first,
           std::size_t last) const;
};

}  // namespace ms
