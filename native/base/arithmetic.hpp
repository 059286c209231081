// The reduction operations, on vectors of any width. Each is commutative to the bit, NaNs and
// signed zeros included, so two ranks that swap their operands get the same result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "base/element.hpp"

namespace ms::arithmetic {

template <class T, std::size_t Bytes>
struct Vector {
  using Type [[gnu::vector_size(Bytes)]] = T;
};

template <class T>
inline constexpr bool kIsComplex = !std::is_arithmetic_v<T> && !kIsLocated<T>;

// Makes all NaNs alike. Vectors go by reference, as their ABI depends on the instruction set.
template <class T, class V>
[[gnu::always_inline]] inline void settle_nan(V& value) {
  value = value == value ? value : V{} + std::numeric_limits<T>::quiet_NaN();
}

// The two minima differ only for a NaN or for zeros, and their OR is then a NaN or the lesser zero.
template <class V>
[[gnu::always_inline]] inline void take_lesser(V& a, const V& b) {
  using Bits = decltype(a < b);
  a = reinterpret_cast<V>(reinterpret_cast<Bits>(a < b ? a : b) |
                          reinterpret_cast<Bits>(b < a ? b : a));
}

// A logical operation gives 0 or 1.
template <Op Kind, class V>
[[gnu::always_inline]] inline void combine_bits(V& a, V& b) {
  if constexpr (Kind == Op::kLand || Kind == Op::kLor || Kind == Op::kLxor) {
    a = reinterpret_cast<V>(a != 0) & 1;
    b = reinterpret_cast<V>(b != 0) & 1;
  }
  if constexpr (Kind == Op::kLand || Kind == Op::kBand) a &= b;
  if constexpr (Kind == Op::kLor || Kind == Op::kBor) a |= b;
  if constexpr (Kind == Op::kLxor || Kind == Op::kBxor) a ^= b;
}

// Multiplies complex numbers, whose real and imaginary parts alternate.
template <class V, std::size_t... I>
[[gnu::always_inline]] inline void multiply_pairs(V& a, const V& b, std::index_sequence<I...>) {
  if constexpr (sizeof...(I) == 2) {
    a = V{a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]};
  } else {
    a = V{a[I & ~1U]...} * b + V{a[I | 1]...} * V{b[I ^ 1]...} * V{(I % 2 == 0 ? -1.0F : 1.0F)...};
  }
}

// Sets `to` to Kind(`left`, `right`) over `Bytes` of unaligned T. `to` may be one of the operands.
template <Op Kind, class T, std::size_t Bytes = sizeof(T)>
[[gnu::always_inline]] inline void combine(std::byte* to, const std::byte* left,
                                           const std::byte* right) {
  if constexpr (kIsLocated<T>) {
    for (std::size_t at = 0; at < Bytes; at += sizeof(T)) {
      T a, b;
      std::memcpy(&a, left + at, sizeof a);
      std::memcpy(&b, right + at, sizeof b);
      a = ms_located::better(Kind == Op::kMin, a, b);
      std::memcpy(to + at, &a, sizeof a);
    }
  } else if constexpr (kIsComplex<T> && Kind == Op::kProd) {
    using Real = T::value_type;
    typename Vector<Real, Bytes>::Type a, b;
    std::memcpy(&a, left, Bytes);
    std::memcpy(&b, right, Bytes);
    multiply_pairs(a, b, std::make_index_sequence<Bytes / sizeof(Real)>());
    settle_nan<Real>(a);
    std::memcpy(to, &a, Bytes);
  } else if constexpr (kIsComplex<T>) {
    combine<Kind, typename T::value_type, Bytes>(to, left, right);
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T> && Kind <= Op::kProd) {
    combine<Kind, std::make_unsigned_t<T>, Bytes>(to, left, right);  // wraps, as NumPy does
  } else {
    typename Vector<T, Bytes>::Type a, b;
    std::memcpy(&a, left, Bytes);
    std::memcpy(&b, right, Bytes);
    if constexpr (Kind <= Op::kProd) {
      a = Kind == Op::kSum ? a + b : a * b;
      if constexpr (std::is_floating_point_v<T>) settle_nan<T>(a);
    } else if constexpr (Kind != Op::kMin && Kind != Op::kMax) {
      combine_bits<Kind>(a, b);
    } else if constexpr (std::is_integral_v<T>) {
      a = Kind == Op::kMin ? (a < b ? a : b) : (a > b ? a : b);
    } else if constexpr (Kind == Op::kMin) {
      take_lesser(a, b);
    } else {
      a = -a;
      take_lesser(a, -b);
      a = -a;
    }
    std::memcpy(to, &a, Bytes);
  }
}

// Stores (left + right) / divisor. If any sum is not finite, stores nothing and returns false.
template <class T, std::size_t Bytes, std::size_t Count>
[[gnu::always_inline]] inline bool add_if_finite(std::byte* to, const std::byte* left,
                                                 const std::byte* right, int divisor) {
  using Values = Vector<T, Bytes>::Type;
  Values sums[Count];
  decltype(Values{} < Values{}) is_wild{};
#pragma GCC unroll 4
  for (std::size_t index = 0; index < Count; ++index) {
    Values a, b;
    std::memcpy(&a, left + index * Bytes, Bytes);
    std::memcpy(&b, right + index * Bytes, Bytes);
    sums[index] = a + b;
    is_wild |= sums[index] * 0 != 0;
  }
  std::uint64_t words[(Bytes + 7) / 8]{};
  std::memcpy(words, &is_wild, Bytes);
  std::uint64_t any = 0;
#pragma GCC unroll 4
  for (const std::uint64_t word : words) any |= word;
  if (any != 0) return false;
#pragma GCC unroll 4
  for (std::size_t index = 0; index < Count; ++index) {
    const Values result = divisor != 0 ? sums[index] / static_cast<T>(divisor) : sums[index];
    std::memcpy(to + index * Bytes, &result, Bytes);
  }
  return true;
}

// Returns Kernel<op, T>::run. The operation must be defined on T.
template <template <Op, class> class Kernel, class T>
auto instance_for(Op op) {
  if constexpr (std::is_integral_v<T>) {
    using Bits = std::make_unsigned_t<T>;
    if (op == Op::kLand) return Kernel<Op::kLand, Bits>::run;
    if (op == Op::kLor) return Kernel<Op::kLor, Bits>::run;
    if (op == Op::kLxor) return Kernel<Op::kLxor, Bits>::run;
    if (op == Op::kBand) return Kernel<Op::kBand, std::uint8_t>::run;
    if (op == Op::kBor) return Kernel<Op::kBor, std::uint8_t>::run;
    if (op == Op::kBxor) return Kernel<Op::kBxor, std::uint8_t>::run;
  }
  if constexpr (!kIsComplex<T>) {
    if (op == Op::kMin) return Kernel<Op::kMin, T>::run;
    if (op == Op::kMax) return Kernel<Op::kMax, T>::run;
  }
  if constexpr (kIsLocated<T>) {
    return decltype(&Kernel<Op::kMin, T>::run){};
  } else {
    return op == Op::kSum ? Kernel<Op::kSum, T>::run : Kernel<Op::kProd, T>::run;
  }
}

}  // namespace ms::arithmetic
