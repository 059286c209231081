// The types that can be reduced.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "mpistream_core.h"

namespace ms {

enum class Element : std::uint8_t {
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
  kFloat16,
  kBfloat16
};

// By NumPy's name for it. Throws if `op` is not defined on it.
Element reducible(std::string_view name, ms_op op);

inline bool is_half(Element element) { return element >= Element::kFloat16; }
inline bool is_half(std::string_view name) { return name == "float16" || name == "bfloat16"; }

// Calls `visit` with a value of the type that the element's arithmetic is done in.
template <class Visit>
auto with_type_of(Element element, Visit visit) {
  switch (element) {  // NOLINTBEGIN(bugprone-branch-clone)
    case Element::kInt8:
      return visit(std::int8_t{});
    case Element::kInt16:
      return visit(std::int16_t{});
    case Element::kInt32:
      return visit(std::int32_t{});
    case Element::kInt64:
      return visit(std::int64_t{});
    case Element::kUint8:
      return visit(std::uint8_t{});
    case Element::kUint16:
      return visit(std::uint16_t{});
    case Element::kUint32:
      return visit(std::uint32_t{});
    case Element::kUint64:
      return visit(std::uint64_t{});
    case Element::kFloat64:
      return visit(double{});
    case Element::kComplex64:
      return visit(std::complex<float>{});
    case Element::kComplex128:
      return visit(std::complex<double>{});
    default:
      return visit(float{});
  }  // NOLINTEND(bugprone-branch-clone)
}

inline std::size_t size_of(Element element) {
  return is_half(element) ? 2 : with_type_of(element, [](auto value) { return sizeof value; });
}

inline std::size_t alignment_of(Element element) {
  const bool is_complex = element == Element::kComplex64 || element == Element::kComplex128;
  return size_of(element) / (is_complex ? 2 : 1);
}

}  // namespace ms
