// The types that can be reduced, and the operations on them.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/element_table.hpp"
#include "base/halves.hpp"
#include "base/located.hpp"

namespace ms {

template <class T>
using Complex = std::complex<T>;
using ms_located::kIsLocated;
using ms_located::Located;

enum class Element : std::uint8_t { MS_ELEMENTS(MS_ENUMERATOR) };
enum class Op : std::uint8_t { MS_OPS(MS_ENUMERATOR) };

// What a user's op means on a type. An average is a sum, and bool is uint8 under a logical op.
struct Arithmetic {
  // Takes the user's name for the op and NumPy's for the type. Throws if the op is undefined.
  static Arithmetic of(std::string_view op, std::string_view element);

  Op op;
  Element element;
  bool is_average;
};

// Returns the names of the ops, with spaces between them.
std::string op_names();

inline bool is_half(Element element) {
  return element == Element::kFloat16 || element == Element::kBfloat16;
}

inline bool is_complex(Element element) {
  return element == Element::kComplex64 || element == Element::kComplex128;
}

inline bool is_logical(Op op) { return op == Op::kLand || op == Op::kLor || op == Op::kLxor; }

// Calls `visit` with a value of the type that the element's arithmetic is done in.
template <class Visit>
auto with_type_of(Element element, Visit visit) {
#define MS_VISIT(name, spelling, size, Computed) \
  case Element::name:                            \
    return visit(std::type_identity_t<Computed>{});
  switch (element) { MS_ELEMENTS(MS_VISIT) }  // NOLINT(bugprone-branch-clone)
#undef MS_VISIT
  __builtin_unreachable();
}

inline bool is_integer(Element element) {
  return with_type_of(element, []<class T>(T) { return std::is_integral_v<T>; });
}

inline bool is_located(Element element) {
  return with_type_of(element, []<class T>(T) { return kIsLocated<T>; });
}

inline std::size_t size_of(Element element) {
#define MS_SIZE(name, spelling, size, Computed) size,
  static constexpr std::uint8_t kSizes[] = {MS_ELEMENTS(MS_SIZE)};
#undef MS_SIZE
  return kSizes[static_cast<int>(element)];
}

inline std::size_t computed_size_of(Element element) {
  return with_type_of(element, [](auto computed) { return sizeof computed; });
}

inline std::size_t alignment_of(Element element) {
  return size_of(element) / (is_complex(element) || is_located(element) ? 2 : 1);
}

}  // namespace ms
