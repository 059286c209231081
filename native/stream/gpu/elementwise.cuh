// Folds whose partial results need base/partials.hpp. One thread computes one element at a time.
#ifndef MS_STREAM_GPU_ELEMENTWISE_CUH
#define MS_STREAM_GPU_ELEMENTWISE_CUH

#include "arithmetic.cuh"

namespace ms_device {

MS_INLINE bool is_half(Element element) { return element == kFloat16 || element == kBfloat16; }
MS_INLINE bool is_double(Element element) { return element == kFloat64 || element == kComplex128; }

template <class T>
constexpr bool kIsSigned = static_cast<T>(-1) < 1;
template <class T>
constexpr bool kIsSigned<Complex<T>> = true;
template <class T>
constexpr bool kIsSigned<Located<T>> = kIsSigned<T>;

MS_INLINE bool is_signed(Element element) {
#define MS_IF_SIGNED(name, spelling, size, Computed) (element == (name) && kIsSigned<Computed>) ||
  return MS_ELEMENTS(MS_IF_SIGNED) false;
#undef MS_IF_SIGNED
}

MS_INLINE u32 size_of(const Move& move, bool is_wide) {
  return is_wide ? move.wide_size : move.element_size;
}

// Calls `use(address, is_wide)` for one element of each of a fold's operands, in order.
template <class Use>
MS_INLINE void each_operand(const Move& move, const char* from, u64 index, Use use) {
  const u32 withs = move.with != nullptr ? 1 : 0;
  MS_ROLLED
  for (u32 operand = 0; operand < withs + move.terms; ++operand) {
    const bool is_wide = operand < withs ? move.is_with_wide : move.is_source_wide;
    const char* array = operand < withs ? move.with : from + (operand - withs) * move.bytes;
    use(array + index * size_of(move, is_wide), is_wide);
  }
}

// `part` is the byte offset of the real or the imaginary part in the element.
template <class T>
MS_INLINE void add_real(const Move& move, char* to, const char* from, u64 index, u32 part) {
  using Headroom = ms_partials::Headroom<T>;
  const Headroom headroom(move.headroom);
  T plain = -T{0};
  T scaled = 0;
  each_operand(move, from, index, [&](const char* address, bool is_wide) {
    const bool widens = is_half(move.element) && !is_wide;
    const Vector bytes = load_bytes(address + part, widens ? 2 : sizeof(T));
    const T value = Elements<T>{widens ? widen(move.element, bytes.low) : bytes}.at[0];
    plain += value;
    scaled += headroom.scaled(value, is_wide);
  });
  Elements<T> sum{};
  if (Headroom::is_finite(plain)) {
    sum.at[0] = move.divisor != 0 ? plain / static_cast<T>(move.divisor) : plain;
  } else if (move.is_target_wide) {
    sum.at[0] = headroom.partial(scaled);
  } else {
    sum.at[0] = headroom.result(scaled, move.divisor, move.is_with_wide || move.is_source_wide);
  }
  to += index * size_of(move, move.is_target_wide) + part;
  if (!is_half(move.element) || move.is_target_wide) return store_bytes(to, sizeof(T), sum.vector);
  store_bytes(to, 2, {narrow(move.element, sum.vector), 0});
}

MS_OUT_OF_LINE void add_with_headroom(const Move& move, char* to, const char* from, u64 index) {
  const u32 real_size = is_double(move.element) ? sizeof(double) : sizeof(float);
  MS_ROLLED
  for (u32 part = 0; part < move.wide_size; part += real_size) {
    if (is_double(move.element)) {
      add_real<double>(move, to, from, index, part);
    } else {
      add_real<float>(move, to, from, index, part);
    }
  }
}

template <class T>
MS_INLINE void multiply_reals(const Move& move, char* to, const char* from, u64 index) {
  using Extended = ms_partials::Extended<T>;
  const u32 parts = move.element == kComplex64 || move.element == kComplex128 ? 2 : 1;
  const auto part_size = [&](bool is_wide) { return size_of(move, is_wide) / parts; };
  ms_partials::Product<T> product{};
  bool is_first = true;
  each_operand(move, from, index, [&](const char* address, bool is_wide) {
    const u32 size = part_size(is_wide);
    ms_partials::Product<T> factor{};
    MS_UNROLLED
    for (u32 part = 0; part < 2; ++part) {
      if (part == parts) break;
      const Vector bytes = load_vector(address + part * size, size);  // a missing exponent is 0
      factor.parts[part] =
          Elements<Extended>{size == 2 ? widen(move.element, bytes.low) : bytes}.at[0];
    }
    is_first ? void(product = factor) : product.multiply(factor, parts == 2);
    is_first = false;
  });
  const u32 size = part_size(move.is_target_wide);
  MS_ROLLED
  for (u32 part = 0; part < parts; ++part) {
    const Extended value = part == 0 ? product.parts[0] : product.parts[1];
    Elements<Extended> result{};
    result.at[0] = size == sizeof value ? value.partial() : Extended{value.rounded(), 0};
    if (size == 2) result.vector.low = narrow(move.element, result.vector);
    store_vector(to + (index * parts + part) * size, size, result.vector);
  }
}

MS_OUT_OF_LINE void multiply_extended(const Move& move, char* to, const char* from, u64 index) {
  if (is_double(move.element)) return multiply_reals<double>(move, to, from, index);
  multiply_reals<float>(move, to, from, index);
}

MS_OUT_OF_LINE void average_integers(const Move& move, char* to, const char* from, u64 index) {
  using ms_partials::Limbs;
  Limbs sum{};
  each_operand(move, from, index, [&](const char* address, bool is_wide) {
    const u32 size = size_of(move, is_wide);
    const Vector bytes = load_vector(address, size);
    Limbs term{static_cast<i64>(bytes.low), static_cast<i64>(bytes.high)};
    if (size < sizeof term && (is_wide || is_signed(move.element))) {
      term =
          ms_partials::limbs_of(static_cast<i64>(bytes.low << (64 - 8 * size)) >> (64 - 8 * size));
    } else if (size < sizeof term) {
      term = ms_partials::limbs_of(bytes.low);
    }
    sum = {sum.low + term.low, sum.high + term.high};
  });
  const u32 size = size_of(move, move.is_target_wide);
  Vector result{static_cast<u64>(sum.low), static_cast<u64>(sum.high)};
  if (size < sizeof sum)
    result.low = ms_partials::quotient(sum, move.divisor != 0 ? move.divisor : 1);
  store_vector(to + index * size, size, result);
}

}  // namespace ms_device

#endif
