// Which code runs a step.
#ifndef MS_CODEC_STEP_HPP
#define MS_CODEC_STEP_HPP

#include "dense.hpp"
#include "sparse.hpp"

namespace ms_codecs {

// A stream measures work in bytes.
constexpr Count kTileBytes = sizeof(float) * kTile;

// Of a part that begins or ends at `bytes`: a tile belongs to the part that has its first byte.
MS_PORTABLE Count tiles_before(Count bytes) { return (bytes + kTileBytes - 1) / kTileBytes; }

// The host and the device each select in a way of their own.
MS_PORTABLE bool selects(const ms_coding& step) {
  return step.codec == MS_CODEC_TOP_K && step.encoded != nullptr;
}

// Calls `visit` with a null pointer to a dense codec's block.
template <class Visit>
MS_PORTABLE void with_block_of(ms_codec codec, Visit visit) {
  if (codec == MS_CODEC_FLOAT16) return visit(static_cast<Halves*>(nullptr));
  if (codec == MS_CODEC_BFLOAT16) return visit(static_cast<Brains*>(nullptr));
  if (codec == MS_CODEC_INT8) return visit(static_cast<Bytes*>(nullptr));
  visit(static_cast<Signs*>(nullptr));
}

template <class Team>
MS_PORTABLE void run_tile(Team team, const ms_coding& step, Count number, Tile& tile) {
  const Span span = span_of(step, number);
  float* values = tile.values;
  float scale = step.scale;
  bool has_loss = false;
  if (step.codec == MS_CODEC_TOP_K) {
    scale = merge(team, step, span, tile);
  } else {
    if (step.input != nullptr) has_loss = load_scaled(team, step, span, values);
    with_block_of(step.codec, [&](auto* kind) { add_arrivals(team, step, span, values, kind); });
  }
  const auto divisor = static_cast<float>(step.divisor);
  if (step.divisor > 1) team.each(span.count, [=](int i) { values[i] /= divisor; });
  if (step.encoded == nullptr) return store(team, step, span, values, scale);

  // Zeros in the padding change no scale and no sum.
  team.each(span.blocks * kBlock - span.count, [=](int i) { values[span.count + i] = 0; });
  with_block_of(step.codec, [&](auto* kind) { encode_tile(team, step, span, tile, kind); });
  if (step.residual == nullptr) return;
  float* residual = step.residual + span.first;
  const float factor = divisor / scale;
  team.each(span.count, [=](int i) {
    residual[i] = finite_or_zero((has_loss ? residual[i] : 0) + values[i] * factor);
  });
}

}  // namespace ms_codecs

#endif
