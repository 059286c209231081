// The types that can be reduced.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/halves.hpp"
#include "mpistream_core.h"

namespace ms {

// X(our name, NumPy's name, the type in memory, the type that its arithmetic is done in)
#define MS_ELEMENTS(X)                                                     \
  X(kInt8, "int8", std::int8_t, std::int8_t)                               \
  X(kInt16, "int16", std::int16_t, std::int16_t)                           \
  X(kInt32, "int32", std::int32_t, std::int32_t)                           \
  X(kInt64, "int64", std::int64_t, std::int64_t)                           \
  X(kUint8, "uint8", std::uint8_t, std::uint8_t)                           \
  X(kUint16, "uint16", std::uint16_t, std::uint16_t)                       \
  X(kUint32, "uint32", std::uint32_t, std::uint32_t)                       \
  X(kUint64, "uint64", std::uint64_t, std::uint64_t)                       \
  X(kFloat32, "float32", float, float)                                     \
  X(kFloat64, "float64", double, double)                                   \
  X(kComplex64, "complex64", std::complex<float>, std::complex<float>)     \
  X(kComplex128, "complex128", std::complex<double>, std::complex<double>) \
  X(kFloat16, "float16", ms_halves::Half, float)                           \
  X(kBfloat16, "bfloat16", ms_halves::Half, float)

#define MS_ENUMERATOR(name, ...) name,
enum class Element : std::uint8_t { MS_ELEMENTS(MS_ENUMERATOR) };
#undef MS_ENUMERATOR

// By NumPy's name for it. Throws if `op` is not defined on it.
Element reducible(std::string_view name, ms_op op);

inline bool is_half(Element element) {
  return element == Element::kFloat16 || element == Element::kBfloat16;
}

inline bool is_complex(Element element) {
  return element == Element::kComplex64 || element == Element::kComplex128;
}

inline bool is_logical(ms_op op) { return op == MS_OP_LAND || op == MS_OP_LOR || op == MS_OP_LXOR; }
inline bool is_bitwise(ms_op op) { return op == MS_OP_BAND || op == MS_OP_BOR || op == MS_OP_BXOR; }

// Calls `visit` with a value of the type that the element's arithmetic is done in.
template <class Visit>
auto with_type_of(Element element, Visit visit) {
#define MS_VISIT(name, spelling, Stored, Computed) \
  case Element::name:                              \
    return visit(std::type_identity_t<Computed>{});
  switch (element) { MS_ELEMENTS(MS_VISIT) }  // NOLINT(bugprone-branch-clone)
#undef MS_VISIT
  __builtin_unreachable();
}

inline bool is_integer(Element element) {
  return with_type_of(element, []<class T>(T) { return std::is_integral_v<T>; });
}

inline std::size_t size_of(Element element) {
#define MS_SIZE(name, spelling, Stored, Computed) sizeof(Stored),
  static constexpr std::uint8_t kSizes[] = {MS_ELEMENTS(MS_SIZE)};
#undef MS_SIZE
  return kSizes[static_cast<int>(element)];
}

inline std::size_t computed_size_of(Element element) {
  return with_type_of(element, [](auto computed) { return sizeof computed; });
}

inline std::size_t alignment_of(Element element) {
  return size_of(element) / (is_complex(element) ? 2 : 1);
}

}  // namespace ms
