// The inner loops of a fold. The arithmetic uses AVX2 where the processor has it.
#pragma once

#include <cstddef>

#include "base/element.hpp"

namespace ms::loops {

using Combine = void (*)(std::byte* to, const std::byte* left, const std::byte* right,
                         std::size_t bytes);
Combine combiner(Op op, Element element);

// Works on float16 itself, in whole groups of kHalvesAtOnce. It is null on some processors.
Combine float16_combiner(Op op);
inline constexpr std::size_t kHalvesAtOnce = 8;

// Computes to = (left + right) / divisor on floats; a divisor of 0 means none. It stops at most
// kMostSkipped bytes before a sum that is not finite, and returns how many bytes it has done.
using AddFinite = std::size_t (*)(std::byte* to, const std::byte* left, const std::byte* right,
                                  std::size_t bytes, int divisor);
AddFinite finite_adder(std::size_t real_size);
inline constexpr std::size_t kMostSkipped = 128;

// Converts elements to and from partial results of another size. `narrow` also divides integers.
struct Conversions {
  void (*widen)(std::byte* to, const std::byte* from, std::size_t count);
  void (*narrow)(std::byte* to, const std::byte* from, std::size_t count, int divisor);
};
Conversions conversions(Element element, std::size_t wide_size);

// Converts `bytes` of floats to and from their Extended form (partials.hpp). `add` gives each float
// an exponent of zero. `drop` removes the exponents, and returns whether they were all zero.
struct Exponents {
  void (*add)(std::byte* to, const std::byte* from, std::size_t bytes);
  bool (*drop)(std::byte* to, const std::byte* from, std::size_t bytes);
};
Exponents exponents(std::size_t real_size);

}  // namespace ms::loops
