// Codecs work on a tile of float32 values, in a core's L1 cache or a GPU block's shared memory. The
// host and the GPU kernel both compile this file. Each supplies a "team", which runs the loops:
//
//     team.each(count, body);  team.each(rows, columns, body);  team.most(count, body);
//     team.leaves_range(results, work)
//
// A loop's iterations are independent, and have all ended when it returns, so the host vectorizes
// them and a GPU spreads them over its threads. `team.with_type(type, body)` calls `body(type)`;
// the host passes a compile-time constant, because a branch would prevent vectorization.
//
// `most` and `leaves_range` tell whether a careful loop must redo a quick one. `most` returns the
// body's largest result. `leaves_range` returns whether `work`, which stores `results`, overflowed
// or underflowed. A team may skip either loop and give the worst answer.
#ifndef MS_CODEC_TILE_HPP
#define MS_CODEC_TILE_HPP

#include "coding.h"
#ifndef MS_BASE_HALVES_HPP  // The GPU kernel has already included it, under another path.
#include "base/halves.hpp"
#endif

// Unrolls a loop over a block's rows, because GCC vectorizes only the innermost loop.
#ifndef MS_ROW_LOOP
#define MS_ROW_LOOP _Pragma("GCC unroll 32")
#endif

namespace ms_codecs {

using ms_halves::bits_of;
using ms_halves::Half;
using ms_halves::kInfinity;
using ms_halves::value_of;
using Count = unsigned long long;

// mpistream/patterns/collectives/compressed.py sizes the messages by these two constants.
constexpr int kBlock = 512;  // elements that share a scale
constexpr int kTile = 2048;

// A block is summed down its columns, and then across, so every machine gets the same bits.
constexpr int kColumns = 16;
constexpr int kRows = kBlock / kColumns;
constexpr int kBlocks = kTile / kBlock;

constexpr unsigned kNan = 0x7FC00000;

struct Tile {
  float values[kTile];
  float highs[kBlocks][kColumns], lows[kBlocks][kColumns];
  unsigned tallies[kBlocks][kColumns];
};

// The part of a step that one tile holds.
struct Span {
  Count first;
  int count;
  int blocks;
  float scale;  // the step's
};

MS_PORTABLE Count tiles_in(Count elements) { return (elements + kTile - 1) / kTile; }

MS_PORTABLE Span span_of(const ms_coding& step, Count tile) {
  const Count left = step.count - tile * kTile;
  const int count = left < kTile ? static_cast<int>(left) : kTile;
  return {tile * kTile, count, (count + kBlock - 1) / kBlock, step.scale};
}

// The results sort as the magnitudes do, with infinity and then NaN on top.
MS_PORTABLE unsigned magnitude(float value) { return bits_of(value) & 0x7FFFFFFF; }
MS_PORTABLE bool is_finite(float value) { return magnitude(value) < kInfinity; }

MS_PORTABLE float input_at(const void* input, ms_real type, Count index) {
  if (type == MS_REAL_FLOAT32) return static_cast<const float*>(input)[index];
  if (type == MS_REAL_FLOAT64) return static_cast<float>(static_cast<const double*>(input)[index]);
  const Half half = static_cast<const Half*>(input)[index];
  return type == MS_REAL_FLOAT16 ? ms_halves::from_float16(half) : ms_halves::from_bfloat16(half);
}

// Raises the alarm (core/alarm.hpp) if a finite float64 input has become the infinite `value`.
MS_PORTABLE void check_range(const ms_coding& step, Count index, float value) {
  if (is_finite(value) || step.input_type != MS_REAL_FLOAT64) return;
  if (static_cast<const double*>(step.input)[index] * 0 != 0) return;
  *static_cast<volatile Count*>(step.alarm) = Count{3} << 62;
}

// Sets `values` to the input, times `input_scale`, plus the residual, times `scale`. Returns
// whether that may have overflowed or underflowed, and a team may then have skipped it.
template <class Team, class Type>
MS_PORTABLE bool load_quickly(Team team, const ms_coding& step, Span span, Type type, float* values,
                              float input_scale, float scale) {
  const void* input = step.input;
  const float* residual = step.residual;
  return team.leaves_range(values, [=] {
    if (residual == nullptr) {
      team.each(span.count,
                [=](int i) { values[i] = input_at(input, type, span.first + i) * input_scale; });
      return;
    }
    team.each(span.count, [=](int i) {
      values[i] =
          input_at(input, type, span.first + i) * input_scale + residual[span.first + i] * scale;
    });
  });
}

// Sets `values` to the input plus the residual. It is only for the host, which skips no loop.
template <class Team>
MS_PORTABLE void load(Team team, const ms_coding& step, Span span, float* values) {
  team.with_type(step.input_type, [&](auto type) {
    if (!load_quickly(team, step, span, type, values, 1, 1) || type != MS_REAL_FLOAT64) return;
    team.each(span.count, [&](int i) { check_range(step, span.first + i, values[i]); });
  });
}

MS_PORTABLE float finite_or_zero(float value) {
  return value_of(bits_of(value) & (is_finite(value) ? ~0U : 0));
}

// Like load(), but multiplies by the step's scale. Returns whether the scaling may have rounded the
// smallest values, and in that case stores what they lost in the residual.
template <class Team>
MS_PORTABLE bool load_scaled(Team team, const ms_coding& step, Span span, float* values) {
  const void* input = step.input;
  float* residual = step.residual;
  const float scale = step.scale;
  const float inverse = 1 / scale;
  const float input_scale = step.is_input_scaled != 0 ? 1 : scale;
  bool may_lose = false;
  team.with_type(step.input_type, [&](auto type) {
    if (!load_quickly(team, step, span, type, values, input_scale, scale)) return;
    may_lose = residual != nullptr;
    team.each(span.count, [&](int i) {
      const float given = input_at(input, type, span.first + i);
      if (type == MS_REAL_FLOAT64) check_range(step, span.first + i, given);
      values[i] = given * input_scale;
      if (residual == nullptr) return;
      const float kept = residual[span.first + i];
      values[i] += kept * scale;
      const float lost = given * (input_scale * inverse) + kept - values[i] * inverse;
      residual[span.first + i] = finite_or_zero(lost);
    });
  });
  return may_lose;
}

MS_PORTABLE float largest_of(ms_real type) {
  if (type == MS_REAL_FLOAT16) return ms_halves::from_float16(0x7BFF);
  return type == MS_REAL_BFLOAT16 ? ms_halves::from_bfloat16(0x7F7F) : value_of(kInfinity - 1);
}

// Writes the output. A value that only the codec's error takes out of the type's range is clamped,
// as is any finite average. Processors differ in which NaN a sum yields, so every NaN becomes kNan.
template <class Team>
MS_PORTABLE void store(Team team, const ms_coding& step, Span span, const float* values,
                       float scale) {
  constexpr unsigned kLargestError = 1U << 18;  // one part in 32 to 64
  void* output = step.output;
  const float factor = step.is_output_scaled != 0 ? 1 : 1 / scale;
  const unsigned top = bits_of(largest_of(step.output_type) / factor);
  const unsigned most =
      step.is_average != 0 || step.is_output_scaled != 0 ? kInfinity - 1 : top + kLargestError;
  team.with_type(step.output_type, [=](auto type) {
    const auto put = [=](int i, float value) {
      const Count index = span.first + i;
      if (type == MS_REAL_FLOAT32) {
        static_cast<float*>(output)[index] = value * factor;
      } else if (type == MS_REAL_FLOAT64) {
        static_cast<double*>(output)[index] = double{value} * factor;
      } else {
        static_cast<Half*>(output)[index] = type == MS_REAL_FLOAT16
                                                ? ms_halves::to_float16(value * factor)
                                                : ms_halves::to_bfloat16(value * factor);
      }
    };
    const unsigned largest = team.most(span.count, [=](int i) {
      put(i, values[i]);
      return magnitude(values[i]);
    });
    if (largest <= top) return;
    team.each(span.count, [=](int i) {
      const unsigned size = magnitude(values[i]);
      const unsigned excess = size > top && size <= most ? size - top : 0;
      put(i, size > kInfinity ? value_of(kNan) : value_of(bits_of(values[i]) - excess));
    });
  });
}

}  // namespace ms_codecs

#endif
