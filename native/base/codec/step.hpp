// Runs one tile of a step (coding.h) with the step's codec, on the host or on a GPU.
#ifndef MS_CODEC_STEP_HPP
#define MS_CODEC_STEP_HPP

#include "dense.hpp"
#include "sparse.hpp"

namespace ms_codecs {

constexpr Count kTileBytes = sizeof(float) * kTile;  // A stream measures work in bytes.

// Counts the tiles that begin before `bytes`. A tile belongs to the part that has its first byte.
MS_PORTABLE Count tiles_before(Count bytes) { return (bytes + kTileBytes - 1) / kTileBytes; }

// Whether the step selects the top k, which the host and the GPU each do with code of their own.
MS_PORTABLE bool selects(const ms_coding& step) {
  return step.codec == MS_CODEC_TOP_K && step.encoded != nullptr;
}

// Calls `visit` with a null pointer whose type is the dense codec's block.
template <class Visit>
MS_PORTABLE void with_block_of(ms_codec codec, Visit visit) {
  if (codec == MS_CODEC_FLOAT16) return visit(static_cast<Float16Block*>(nullptr));
  if (codec == MS_CODEC_BFLOAT16) return visit(static_cast<Bfloat16Block*>(nullptr));
  if (codec == MS_CODEC_INT8) return visit(static_cast<Int8Block*>(nullptr));
  visit(static_cast<OneBitBlock*>(nullptr));
}

// The last step of a dense codec only decodes, which for float32 output takes a single pass.
// Returns false if the tile needs the general path.
template <class Team>
MS_PORTABLE bool decode_to_output(Team team, const ms_coding& step, Span span) {
  const bool only_decodes = step.input == nullptr && step.arrival_count == 1 && step.divisor <= 1 &&
                            step.output != nullptr && step.is_output_scaled == 0;
  if (!only_decodes || step.output_type != MS_REAL_FLOAT32 || span.count % kBlock != 0)
    return false;
  const Output output{static_cast<float*>(step.output) + span.first, 1 / step.scale};
  return !team.leaves_range(output.results, [&] {
    with_block_of(step.codec,
                  [&](auto* kind) { decode(team, span, arrival(step, 0, span, kind), output); });
  });
}

template <class Team>
MS_PORTABLE void divide(Team team, const ms_coding& step, Span span, float* values) {
  const auto divisor = static_cast<float>(step.divisor);
  if (step.divisor > 1) team.each(span.count, [=](int i) { values[i] /= divisor; });
}

template <class Team>
MS_PORTABLE void run_tile(Team team, const ms_coding& step, Count number, Tile& tile) {
  const Span span = span_of(step, number);
  float* values = tile.values;
  float scale = step.scale;
  bool has_loss = false;
  if (step.codec == MS_CODEC_TOP_K) {
    // Finite sums of float32 need no store, and so go straight into the output.
    const bool is_direct = step.output_type == MS_REAL_FLOAT32;
    float* sums = is_direct ? static_cast<float*>(step.output) + span.first : values;
    if (!merge(team, step, span, tile, sums, 1)) {
      merge(team, step, span, tile, values, scale);
    } else if (is_direct) {
      return divide(team, step, span, sums);
    } else {
      scale = 1;
    }
  } else {
    if (decode_to_output(team, step, span)) return;
    if (step.input != nullptr) has_loss = load_scaled(team, step, span, values);
    with_block_of(step.codec, [&](auto* kind) { add_arrivals(team, step, span, values, kind); });
  }
  divide(team, step, span, values);
  if (step.encoded == nullptr) return store(team, step, span, values, scale);

  // Zeros in the padding change no scale and no sum.
  team.each(span.blocks * kBlock - span.count, [=](int i) { values[span.count + i] = 0; });
  // Errors go straight to the residual, unless they include padding or it holds a scaling loss.
  const auto divisor = static_cast<float>(step.divisor);
  float* residual = step.residual != nullptr ? step.residual + span.first : nullptr;
  const bool is_direct = residual == nullptr || (!has_loss && span.count % kBlock == 0);
  with_block_of(step.codec, [&](auto* kind) {
    encode_tile(team, step, span, tile, is_direct ? residual : values, divisor / scale, kind);
  });
  if (is_direct) return;
  team.each(span.count,
            [=](int i) { residual[i] = finite_or_zero((has_loss ? residual[i] : 0) + values[i]); });
}

}  // namespace ms_codecs

#endif
