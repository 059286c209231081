// The float16 codec, for a processor that has instructions for it.
#pragma once

#ifdef __x86_64__

#include <immintrin.h>

#include <array>

#include "base/codec/dense.hpp"
#include "base/codec/solo.hpp"

namespace ms_codecs {

struct SoloWithF16c : Solo {};

[[gnu::target("avx2,f16c")]] inline void encode(SoloWithF16c /*team*/, Span span, Tile& tile,
                                                Halves* blocks) {
  for (int block = 0; block < span.blocks; ++block) {
    auto* halves = reinterpret_cast<__m128i*>(blocks[block].halves);
    const __m256 inverse = _mm256_set1_ps(tile.lows[block][0]);
    for (int at = block * kBlock; at < (block + 1) * kBlock; at += 8) {
      const __m256 singles = _mm256_loadu_ps(&tile.values[at]) * inverse;
      _mm_storeu_si128(halves++, _mm256_cvtps_ph(singles, _MM_FROUND_TO_NEAREST_INT));
    }
  }
}

template <class Use>
[[gnu::target("avx2,f16c")]] void decode(SoloWithF16c /*team*/, Span span, const Halves* blocks,
                                         Use use) {
  alignas(32) std::array<float, kBlock> singles;
  for (int block = 0; block < span.blocks; ++block) {
    const auto* halves = reinterpret_cast<const __m128i*>(blocks[block].halves);
    const float scale = blocks[block].scale;
    for (int at = 0; at < kBlock; at += 8) {
      _mm256_store_ps(&singles[at], _mm256_cvtph_ps(_mm_loadu_si128(halves++)));
    }
    Solo::each(kBlock, [&](int i) { use(block * kBlock + i, singles[i] * scale); });
  }
}

}  // namespace ms_codecs

#endif
