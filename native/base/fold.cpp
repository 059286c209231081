#include "base/fold.hpp"

#include <algorithm>
#include <array>

#include "base/arithmetic.hpp"
#include "base/halves.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#define MS_AVX2 gnu::target("avx2,f16c")
#else
#define MS_AVX2
#endif

namespace ms {
namespace {

using ms_halves::Half;
using Combine = void (*)(std::byte* to, const std::byte* left, const std::byte* right,
                         std::size_t bytes);
using Convert = void (*)(std::byte* to, const std::byte* from, std::size_t count);

bool has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2");  // every such processor has F16C
#else
  return false;
#endif
}

template <ms_op Op, class T, std::size_t Bytes>
[[gnu::always_inline]] inline void combine_all(std::byte* to, const std::byte* left,
                                               const std::byte* right, std::size_t bytes) {
  std::size_t at = 0;
  for (; at + Bytes <= bytes; at += Bytes) {
    arithmetic::combine<Op, T, Bytes>(to + at, left + at, right + at);
  }
  for (; at < bytes; at += sizeof(T)) arithmetic::combine<Op, T>(to + at, left + at, right + at);
}

template <ms_op Op, class T>
struct Portable {
  static void run(std::byte* to, const std::byte* left, const std::byte* right, std::size_t bytes) {
    combine_all<Op, T, 16>(to, left, right, bytes);
  }
};

template <ms_op Op, class T>
struct Avx2 {
  [[MS_AVX2]] static void run(std::byte* to, const std::byte* left, const std::byte* right,
                              std::size_t bytes) {
    combine_all<Op, T, 32>(to, left, right, bytes);
  }
};

Combine combiner(ms_op op, Element element) {
  return with_type_of(element, [&]<class T>(T) -> Combine {
    return has_avx2() ? arithmetic::instance_for<Avx2, T>(op)
                      : arithmetic::instance_for<Portable, T>(op);
  });
}

template <class To, class From, class Change>
[[gnu::always_inline]] inline void change_each(std::byte* to, const std::byte* from,
                                               std::size_t count, Change change) {
  for (std::size_t index = 0; index < count; ++index) {
    From value;  // through memcpy, since a user's array need not be aligned
    std::memcpy(&value, from + index * sizeof value, sizeof value);
    const To changed = change(value);
    std::memcpy(to + index * sizeof changed, &changed, sizeof changed);
  }
}

template <class To, class From, To (*Change)(From)>
void convert(std::byte* to, const std::byte* from, std::size_t count) {
  change_each<To, From>(to, from, count, Change);
}

struct Conversions {
  Convert widen;
  Convert narrow;
};

constexpr Conversions kFloat16{convert<float, Half, ms_halves::from_float16>,
                               convert<Half, float, ms_halves::to_float16>};
constexpr Conversions kBfloat16{convert<float, Half, ms_halves::from_bfloat16>,
                                convert<Half, float, ms_halves::to_bfloat16>};

#ifdef __x86_64__

[[MS_AVX2]] void widen_with_f16c(std::byte* to, const std::byte* from, std::size_t count) {
  for (; count >= 8; count -= 8, to += 32, from += 16) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    _mm256_storeu_ps(reinterpret_cast<float*>(to), _mm256_cvtph_ps(halves));
  }
  kFloat16.widen(to, from, count);
}

[[MS_AVX2]] void narrow_with_f16c(std::byte* to, const std::byte* from, std::size_t count) {
  for (; count >= 8; count -= 8, to += 16, from += 32) {
    const __m256 singles = _mm256_loadu_ps(reinterpret_cast<const float*>(from));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm256_cvtps_ph(singles, _MM_FROUND_TO_NEAREST_INT));
  }
  kFloat16.narrow(to, from, count);
}

#endif

Conversions conversions(Element element) {
  if (element == Element::kBfloat16) return kBfloat16;
#ifdef __x86_64__
  if (has_avx2()) return {widen_with_f16c, narrow_with_f16c};
#endif
  return kFloat16;
}

// Integers round toward zero.
void divide(Element element, std::byte* to, const std::byte* from, std::size_t count, int divisor) {
  with_type_of(element, [&]<class T>(T) {
    change_each<T, T>(to, from, count, [divisor](T value) {
      if constexpr (arithmetic::kIsComplex<T>) {
        return value / static_cast<decltype(value.real())>(divisor);
      } else {
        return static_cast<T>(value / static_cast<std::common_type_t<T, int>>(divisor));
      }
    });
  });
}

}  // namespace

void Fold::run(std::byte* target, const std::byte* with, const std::byte* source, std::size_t first,
               std::size_t last) const {
  const Combine combine = combiner(op, element);
  const std::size_t width = size(true);
  if (!is_half(element) && divisor == 0 && terms == 1) {
    const std::size_t at = first * width;
    return combine(target + at, with + at, source + at, (last - first) * width);
  }

  // Several passes, over blocks that stay in the first cache.
  constexpr std::size_t kBlock = 1024;
  alignas(32) std::array<std::byte, kBlock * sizeof(float)> left, right;
  const Conversions halves = conversions(element);
  for (std::size_t at = first; at < last; at += kBlock) {
    const std::size_t count = std::min(kBlock, last - at);
    const auto widened = [&](const std::byte* operand, bool is_wide, std::byte* room) {
      if (is_wide || !is_half(element)) return operand + at * width;
      halves.widen(room, operand + at * sizeof(Half), count);
      return const_cast<const std::byte*>(room);
    };
    const bool narrows = is_half(element) && !is_target_wide;
    std::byte* result = narrows ? left.data() : target + at * width;
    const bool has_with = with != nullptr;
    const std::byte* value =
        widened(has_with ? with : source, has_with ? is_with_wide : is_source_wide, left.data());
    for (int term = has_with ? 0 : 1; term < terms; ++term) {
      const std::byte* next = widened(source + term * term_bytes, is_source_wide, right.data());
      combine(result, value, next, count * width);
      value = result;
    }
    if (divisor != 0) {
      divide(element, result, value, count, divisor);
      value = result;
    }
    if (narrows) {
      halves.narrow(target + at * sizeof(Half), value, count);
    } else if (value != result) {
      std::memcpy(result, value, count * width);
    }
  }
}

}  // namespace ms
