// The reduction operations, on vectors of any width. Each is commutative to the bit, NaNs and
// signed zeros included, so two ranks that swap their operands get the same result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "mpistream_core.h"

namespace ms::arithmetic {

template <class T, std::size_t Bytes>
struct Vector {
  using Type [[gnu::vector_size(Bytes)]] = T;
};

template <class T>
inline constexpr bool kIsComplex = !std::is_arithmetic_v<T>;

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
template <ms_op Op, class V>
[[gnu::always_inline]] inline void combine_bits(V& a, V& b) {
  if constexpr (Op == MS_OP_LAND || Op == MS_OP_LOR || Op == MS_OP_LXOR) {
    a = reinterpret_cast<V>(a != 0) & 1;
    b = reinterpret_cast<V>(b != 0) & 1;
  }
  if constexpr (Op == MS_OP_LAND || Op == MS_OP_BAND) a &= b;
  if constexpr (Op == MS_OP_LOR || Op == MS_OP_BOR) a |= b;
  if constexpr (Op == MS_OP_LXOR || Op == MS_OP_BXOR) a ^= b;
}

// Sets `to` to Op(`left`, `right`) over `Bytes` of unaligned T. `to` may be one of the operands.
template <ms_op Op, class T, std::size_t Bytes = sizeof(T)>
[[gnu::always_inline]] inline void combine(std::byte* to, const std::byte* left,
                                           const std::byte* right) {
  if constexpr (kIsComplex<T> && Op == MS_OP_PROD) {
    using Real = T::value_type;
    for (std::size_t at = 0; at < Bytes; at += sizeof(T)) {
      typename Vector<Real, sizeof(T)>::Type a, b;
      std::memcpy(&a, left + at, sizeof a);
      std::memcpy(&b, right + at, sizeof b);
      decltype(a) product{a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]};
      settle_nan<Real>(product);
      std::memcpy(to + at, &product, sizeof product);
    }
  } else if constexpr (kIsComplex<T>) {
    combine<Op, typename T::value_type, Bytes>(to, left, right);
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T> && Op <= MS_OP_PROD) {
    combine<Op, std::make_unsigned_t<T>, Bytes>(to, left, right);  // wraps, as NumPy does
  } else {
    typename Vector<T, Bytes>::Type a, b;
    std::memcpy(&a, left, Bytes);
    std::memcpy(&b, right, Bytes);
    if constexpr (Op <= MS_OP_PROD) {
      a = Op == MS_OP_SUM ? a + b : a * b;
      if constexpr (std::is_floating_point_v<T>) settle_nan<T>(a);
    } else if constexpr (Op != MS_OP_MIN && Op != MS_OP_MAX) {
      combine_bits<Op>(a, b);
    } else if constexpr (std::is_integral_v<T>) {
      a = Op == MS_OP_MIN ? (a < b ? a : b) : (a > b ? a : b);
    } else if constexpr (Op == MS_OP_MIN) {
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
template <template <ms_op, class> class Kernel, class T>
auto instance_for(ms_op op) {
  if constexpr (std::is_integral_v<T>) {
    using Bits = std::make_unsigned_t<T>;
    if (op == MS_OP_LAND) return Kernel<MS_OP_LAND, Bits>::run;
    if (op == MS_OP_LOR) return Kernel<MS_OP_LOR, Bits>::run;
    if (op == MS_OP_LXOR) return Kernel<MS_OP_LXOR, Bits>::run;
    if (op == MS_OP_BAND) return Kernel<MS_OP_BAND, std::uint8_t>::run;
    if (op == MS_OP_BOR) return Kernel<MS_OP_BOR, std::uint8_t>::run;
    if (op == MS_OP_BXOR) return Kernel<MS_OP_BXOR, std::uint8_t>::run;
  }
  if constexpr (!kIsComplex<T>) {
    if (op == MS_OP_MIN) return Kernel<MS_OP_MIN, T>::run;
    if (op == MS_OP_MAX) return Kernel<MS_OP_MAX, T>::run;
  }
  return op == MS_OP_SUM ? Kernel<MS_OP_SUM, T>::run : Kernel<MS_OP_PROD, T>::run;
}

}  // namespace ms::arithmetic
