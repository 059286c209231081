// The float16 codec for x86 processors that have the F16C conversion instructions.
#pragma once

#ifdef __x86_64__

#include <immintrin.h>

#include "base/codec/dense.hpp"
#include "base/codec/host_team.hpp"

namespace ms_codecs {

struct HostTeamWithF16c : HostTeam {};

[[gnu::target("avx2,f16c")]] inline void encode(HostTeamWithF16c /*team*/, Span span, Tile& tile,
                                                Float16Block* blocks) {
  const __m256 inverse = _mm256_set1_ps(1 / span.scale);
  __m128i most = _mm_setzero_si128();  // the largest half, shifted left to drop its sign
  for (int block = 0; block < span.blocks; ++block) {
    blocks[block].scale = span.scale;
    auto* halves = reinterpret_cast<__m128i*>(blocks[block].halves);
    for (int at = block * kBlock; at < (block + 1) * kBlock; at += 8) {
      const __m256 singles = _mm256_loadu_ps(&tile.values[at]) * inverse;
      const __m128i rounded = _mm256_cvtps_ph(singles, _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(halves++, rounded);
      most = _mm_max_epu16(most, _mm_slli_epi16(rounded, 1));
    }
  }
  const __m128i infinity = _mm_set1_epi16(static_cast<short>(0x7C00 << 1));
  const bool are_finite =
      _mm_movemask_epi8(_mm_cmpeq_epi16(_mm_max_epu16(most, infinity), most)) == 0;
  if (!are_finite) encode(HostTeam{}, span, tile, blocks);  // some block may need a larger scale
}

template <class Use>
[[gnu::target("avx2,f16c")]] void decode(HostTeamWithF16c /*team*/, Span span,
                                         const Float16Block* blocks, Use use) {
  for (int block = 0; block < span.blocks; ++block) {
    const auto* halves = reinterpret_cast<const __m128i*>(blocks[block].halves);
    const float scale = blocks[block].scale;
    for (int at = block * kBlock; at < (block + 1) * kBlock; at += 8) {
      const __m256 singles = _mm256_cvtph_ps(_mm_loadu_si128(halves++)) * scale;
      if constexpr (std::is_same_v<Use, KeepError>) {
        const __m256 errors = (_mm256_loadu_ps(&use.values[at]) - singles) * use.factor;
        const __m256 is_finite = _mm256_cmp_ps(errors - errors, _mm256_setzero_ps(), _CMP_EQ_OQ);
        _mm256_storeu_ps(&use.errors[at], _mm256_and_ps(errors, is_finite));
      } else if constexpr (std::is_same_v<Use, Add>) {
        _mm256_storeu_ps(&use.values[at], _mm256_loadu_ps(&use.values[at]) + singles);
      } else if constexpr (std::is_same_v<Use, Output>) {
        const __m256 nans = _mm256_set1_ps(value_of(kNan));
        _mm256_storeu_ps(&use.results[at], singles == singles ? singles * use.factor : nans);
      } else {
        _mm256_storeu_ps(&use.values[at], singles);
      }
    }
  }
}

}  // namespace ms_codecs

#endif
