// The loops of a fold, each for the widest vectors that the processor has.
#pragma once

#include <cstddef>

#include "base/element.hpp"

namespace ms::loops {

using Combine = void (*)(std::byte* to, const std::byte* left, const std::byte* right,
                         std::size_t bytes);
Combine combiner(Op op, Element element);

// to = (left + right) / divisor, on floats of this size; a divisor of 0 is none. It stops at most
// kMostSkipped bytes before a sum that is not finite, and returns the bytes that it has done.
using AddFinite = std::size_t (*)(std::byte* to, const std::byte* left, const std::byte* right,
                                  std::size_t bytes, int divisor);
AddFinite finite_adder(std::size_t real_size);
inline constexpr std::size_t kMostSkipped = 128;

// Between an element and its partial result of another size. Integers are divided as they narrow.
struct Conversions {
  void (*widen)(std::byte* to, const std::byte* from, std::size_t count);
  void (*narrow)(std::byte* to, const std::byte* from, std::size_t count, int divisor);
};
Conversions conversions(Element element, std::size_t wide_size);

// Between `bytes` of floats of this size and their Extended forms (partials.hpp). `add` gives each
// an exponent of zero, and `drop` returns whether all the exponents were zero.
struct Exponents {
  void (*add)(std::byte* to, const std::byte* from, std::size_t bytes);
  bool (*drop)(std::byte* to, const std::byte* from, std::size_t bytes);
};
Exponents exponents(std::size_t real_size);

}  // namespace ms::loops
