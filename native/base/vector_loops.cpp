#include "base/vector_loops.hpp"

#include "base/arithmetic.hpp"
#include "base/partials.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#define MS_AVX2 gnu::target("avx2,f16c")
#else
#define MS_AVX2
#endif

namespace ms::loops {
namespace {

using arithmetic::add_if_finite;
using ms_halves::Half;
using ms_partials::Limbs;

bool has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2");  // every such processor has F16C
#else
  return false;
#endif
}

template <Op Kind, class T, std::size_t Bytes>
[[gnu::always_inline]] inline void combine_all(std::byte* to, const std::byte* left,
                                               const std::byte* right, std::size_t bytes) {
  std::size_t at = 0;
  for (; at + Bytes <= bytes; at += Bytes) {
    arithmetic::combine<Kind, T, Bytes>(to + at, left + at, right + at);
  }
  for (; at < bytes; at += sizeof(T)) arithmetic::combine<Kind, T>(to + at, left + at, right + at);
}

template <Op Kind, class T>
struct Portable {
  static void run(std::byte* to, const std::byte* left, const std::byte* right, std::size_t bytes) {
    combine_all<Kind, T, 16>(to, left, right, bytes);
  }
};

template <Op Kind, class T>
struct Avx2 {
  [[MS_AVX2]] static void run(std::byte* to, const std::byte* left, const std::byte* right,
                              std::size_t bytes) {
    combine_all<Kind, T, 32>(to, left, right, bytes);
  }
};

template <class T, std::size_t Bytes>
[[gnu::always_inline]] inline std::size_t add_finite(std::byte* to, const std::byte* left,
                                                     const std::byte* right, std::size_t bytes,
                                                     int divisor) {
  static_assert(4 * Bytes <= kMostSkipped);
  std::size_t at = 0;
  for (; at + 4 * Bytes <= bytes; at += 4 * Bytes) {
    if (!add_if_finite<T, Bytes, 4>(to + at, left + at, right + at, divisor)) return at;
  }
  while (at < bytes && add_if_finite<T, sizeof(T), 1>(to + at, left + at, right + at, divisor)) {
    at += sizeof(T);
  }
  return at;
}

template <class T>
std::size_t add_portably(std::byte* to, const std::byte* left, const std::byte* right,
                         std::size_t bytes, int divisor) {
  return add_finite<T, 16>(to, left, right, bytes, divisor);
}

template <class T>
[[MS_AVX2]] std::size_t add_with_avx2(std::byte* to, const std::byte* left, const std::byte* right,
                                      std::size_t bytes, int divisor) {
  return add_finite<T, 32>(to, left, right, bytes, divisor);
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

template <float (*Widen)(Half), Half (*Narrow)(float)>
constexpr Conversions kHalves{
    [](std::byte* to, const std::byte* from, std::size_t count) {
      change_each<float, Half>(to, from, count, Widen);
    },
    [](std::byte* to, const std::byte* from, std::size_t count, int /*divisor*/) {
      change_each<Half, float>(to, from, count, Narrow);
    }};

constexpr Conversions kFloat16 = kHalves<ms_halves::from_float16, ms_halves::to_float16>;

template <class T, class Wide>
constexpr Conversions kIntegers{
    [](std::byte* to, const std::byte* from, std::size_t count) {
      change_each<Wide, T>(to, from, count, [](T value) {
        if constexpr (std::is_same_v<Wide, Limbs>) {
          return ms_partials::limbs_of(value);
        } else {
          return static_cast<Wide>(value);  // NOLINT(bugprone-signed-char-misuse)
        }
      });
    },
    [](std::byte* to, const std::byte* from, std::size_t count, int divisor) {
      change_each<T, Wide>(to, from, count, [divisor](Wide sum) {
        if constexpr (std::is_same_v<Wide, Limbs>) {
          return static_cast<T>(ms_partials::quotient(sum, divisor));
        } else {
          return static_cast<T>(sum / divisor);
        }
      });
    }};

template <class Bits>
constexpr Exponents kExponents{[](std::byte* to, const std::byte* from, std::size_t bytes) {
                                 for (std::size_t at = 0; at < bytes; at += sizeof(Bits)) {
                                   std::memcpy(to + 2 * at, from + at, sizeof(Bits));
                                   std::memset(to + 2 * at + sizeof(Bits), 0, sizeof(Bits));
                                 }
                               },
                               [](std::byte* to, const std::byte* from, std::size_t bytes) {
                                 Bits any = 0;
                                 for (std::size_t at = 0; at < bytes; at += sizeof(Bits)) {
                                   Bits exponent = 0;
                                   std::memcpy(&exponent, from + 2 * at + sizeof(Bits),
                                               sizeof(Bits));
                                   std::memcpy(to + at, from + 2 * at, sizeof(Bits));
                                   any |= exponent;
                                 }
                                 return any == 0;
                               }};

#ifdef __x86_64__

[[MS_AVX2]] void widen_with_f16c(std::byte* to, const std::byte* from, std::size_t count) {
  for (; count >= 8; count -= 8, to += 32, from += 16) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    _mm256_storeu_ps(reinterpret_cast<float*>(to), _mm256_cvtph_ps(halves));
  }
  kFloat16.widen(to, from, count);
}

[[MS_AVX2]] void narrow_with_f16c(std::byte* to, const std::byte* from, std::size_t count,
                                  int /*divisor*/) {
  for (; count >= 8; count -= 8, to += 16, from += 32) {
    const __m256 singles = _mm256_loadu_ps(reinterpret_cast<const float*>(from));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm256_cvtps_ph(singles, _MM_FROUND_TO_NEAREST_INT));
  }
  kFloat16.narrow(to, from, count, 1);
}

template <Op Kind, class>
struct F16c {
  [[MS_AVX2]] static void run(std::byte* to, const std::byte* left, const std::byte* right,
                              std::size_t bytes) {
    for (std::size_t at = 0; at < bytes; at += kHalvesAtOnce * sizeof(Half)) {
      __m256 a = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(left + at)));
      __m256 b = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(right + at)));
      auto* result = reinterpret_cast<std::byte*>(&a);
      arithmetic::combine<Kind, float, sizeof a>(result, result, reinterpret_cast<std::byte*>(&b));
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + at),
                       _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
    }
  }
};

// Compilers shuffle vectors of complex128 badly.
[[MS_AVX2]] void multiply_complex128(std::byte* to, const std::byte* left, const std::byte* right,
                                     std::size_t bytes) {
  const __m256d nans = _mm256_set1_pd(std::numeric_limits<double>::quiet_NaN());
  for (; bytes >= 32; bytes -= 32, to += 32, left += 32, right += 32) {
    const __m256d a = _mm256_loadu_pd(reinterpret_cast<const double*>(left));
    const __m256d b = _mm256_loadu_pd(reinterpret_cast<const double*>(right));
    const __m256d product = _mm256_addsub_pd(_mm256_movedup_pd(a) * b,
                                             _mm256_permute_pd(a, 15) * _mm256_permute_pd(b, 5));
    const __m256d is_nan = _mm256_cmp_pd(product, product, _CMP_UNORD_Q);
    _mm256_storeu_pd(reinterpret_cast<double*>(to), _mm256_blendv_pd(product, nans, is_nan));
  }
  combine_all<Op::kProd, std::complex<double>, 16>(to, left, right, bytes);
}

#endif

}  // namespace

Combine combiner(Op op, Element element) {
#ifdef __x86_64__
  if (op == Op::kProd && element == Element::kComplex128 && has_avx2()) return multiply_complex128;
#endif
  return with_type_of(element, [&]<class T>(T) -> Combine {
    return has_avx2() ? arithmetic::instance_for<Avx2, T>(op)
                      : arithmetic::instance_for<Portable, T>(op);
  });
}

Combine float16_combiner([[maybe_unused]] Op op) {
#ifdef __x86_64__
  if (has_avx2()) return arithmetic::instance_for<F16c, float>(op);
#endif
  return nullptr;
}

AddFinite finite_adder(std::size_t real_size) {
  if (real_size == sizeof(float)) return has_avx2() ? add_with_avx2<float> : add_portably<float>;
  return has_avx2() ? add_with_avx2<double> : add_portably<double>;
}

Exponents exponents(std::size_t real_size) {
  return real_size == sizeof(float) ? kExponents<std::uint32_t> : kExponents<std::uint64_t>;
}

Conversions conversions(Element element, std::size_t wide_size) {
  if (element == Element::kBfloat16)
    return kHalves<ms_halves::from_bfloat16, ms_halves::to_bfloat16>;
#ifdef __x86_64__
  if (element == Element::kFloat16 && has_avx2()) return {widen_with_f16c, narrow_with_f16c};
#endif
  return with_type_of(element, [&]<class T>(T) {
    if constexpr (!std::is_integral_v<T>) {
      return kFloat16;
    } else if constexpr (sizeof(T) == 8) {
      return kIntegers<T, Limbs>;
    } else {
      return wide_size == 4 ? kIntegers<T, std::int32_t> : kIntegers<T, std::int64_t>;
    }
  });
}

}  // namespace ms::loops
