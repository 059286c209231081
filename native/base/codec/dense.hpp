// The codecs that send every element. Each has a struct that is the wire format of one block.
#ifndef MS_CODEC_DENSE_HPP
#define MS_CODEC_DENSE_HPP

#include "tile.hpp"

namespace ms_codecs {

// float16. The scale is the step's, doubled as often as the block's largest value needs to fit.
struct Float16Block {
  float scale;
  Half halves[kBlock];
};

struct Bfloat16Block {  // bfloat16
  Half halves[kBlock];
};

// int8. The scale is the largest finite magnitude / kLevels. Three codes mean +inf, -inf and NaN.
struct Int8Block {
  static constexpr int kLevels = 126;
  static constexpr int kInfinite = 127;
  static constexpr int kNotANumber = -128;

  float scale;  // Negated, to select the slow path, if it is subnormal or a value is not finite.
  signed char codes[kBlock];
};

// One bit. A positive value decodes to the mean of the block's positive values, and any other value
// to the mean of the rest.
struct OneBitBlock {
  float high, low;
  unsigned columns[kColumns];  // a bit for each row
};

// These four functors consume decoded values. Replace and Add put them into the tile.
struct Replace {
  MS_PORTABLE void operator()(int i, float value) const { values[i] = value; }
  float* values;
};

struct Add {
  MS_PORTABLE void operator()(int i, float value) const { values[i] += value; }
  float* values;
};

// Keeps the difference between the tile's value and the decoded one, as the residual.
struct KeepError {
  MS_PORTABLE void operator()(int i, float value) const {
    errors[i] = finite_or_zero((values[i] - value) * factor);
  }
  const float* values;
  float* errors;
  float factor;
};

// Stores a result. Processors differ in which NaN they make, so every NaN becomes kNan.
struct Output {
  MS_PORTABLE void operator()(int i, float value) const {
    results[i] = value == value ? value * factor : value_of(kNan);
  }
  float* results;
  float factor;
};

// Each decode() calls `use(index in the tile, value)` for every element, including the padding.
template <class Team, class Use>
MS_PORTABLE void decode(Team team, Span span, const Float16Block* blocks, Use use) {
  team.each(span.blocks, kBlock, [=](int block, int i) {
    use(block * kBlock + i, ms_halves::from_float16(blocks[block].halves[i]) * blocks[block].scale);
  });
}

template <class Team, class Use>
MS_PORTABLE void decode(Team team, Span span, const Bfloat16Block* blocks, Use use) {
  team.each(span.blocks, kBlock, [=](int block, int i) {
    use(block * kBlock + i, ms_halves::from_bfloat16(blocks[block].halves[i]));
  });
}

template <class Team, class Use>
MS_PORTABLE void decode(Team team, Span span, const Int8Block* blocks, Use use) {
  for (int block = 0; block < span.blocks; ++block) {
    const signed char* codes = blocks[block].codes;
    const float scale = blocks[block].scale;
    if (bits_of(scale) == magnitude(scale)) {
      team.each(kBlock,
                [=](int i) { use(block * kBlock + i, static_cast<float>(codes[i]) * scale); });
      continue;
    }
    team.each(kBlock, [=](int i) {
      const auto code = static_cast<float>(codes[i]);
      const float other = value_of(code == Int8Block::kNotANumber ? kNan : kInfinity);
      use(block * kBlock + i,
          code * (value_of(magnitude(code)) <= Int8Block::kLevels ? -scale : other));
    });
  }
}

template <class Team, class Use>
MS_PORTABLE void decode(Team team, Span span, const OneBitBlock* blocks, Use use) {
  team.each(span.blocks, kColumns, [=](int block, int column) {
    const float high = blocks[block].high;
    const float low = blocks[block].low;
    const unsigned bits = blocks[block].columns[column];
    MS_ROW_LOOP
    for (int row = 0; row < kRows; ++row) {
      use(block * kBlock + row * kColumns + column, (bits & 1U << row) != 0 ? high : low);
    }
  });
}

template <class Team>
MS_PORTABLE void encode(Team team, Span span, Tile& tile, Bfloat16Block* blocks) {
  const float* values = tile.values;
  team.each(span.blocks, kBlock, [=](int block, int i) {
    blocks[block].halves[i] = ms_halves::to_bfloat16(values[block * kBlock + i]);
  });
}

// Finds the largest `size_of(value)` of each block, and leaves it in tile.highs[block][0].
template <class Team, class Size>
MS_PORTABLE void find_largest(Team team, int first, int blocks, Tile& tile, Size size_of) {
  team.each(blocks, kColumns, [&](int block, int column) {
    unsigned most = 0;
    MS_ROW_LOOP
    for (int row = 0; row < kRows; ++row) {
      const unsigned size =
          size_of(tile.values[(first + block) * kBlock + row * kColumns + column]);
      most = size > most ? size : most;
    }
    tile.tallies[first + block][column] = most;
  });
  team.each(blocks, [&](int block) {
    unsigned most = 0;
    for (const unsigned size : tile.tallies[first + block]) most = size > most ? size : most;
    tile.highs[first + block][0] = value_of(most);
  });
}

template <class Team>
MS_PORTABLE void encode(Team team, Span span, Tile& tile, Float16Block* blocks) {
  constexpr float kOverflow = 65520;
  find_largest(team, 0, span.blocks, tile, [](float x) { return magnitude(finite_or_zero(x)); });
  team.each(span.blocks, [&](int block) {
    float scale = span.scale;
    while (tile.highs[block][0] >= kOverflow * scale) scale *= 2;
    blocks[block].scale = scale;
    tile.lows[block][0] = 1 / scale;
  });
  team.each(span.blocks, kBlock, [&tile, blocks](int block, int i) {
    const float value = tile.values[block * kBlock + i] * tile.lows[block][0];
    blocks[block].halves[i] = ms_halves::to_float16(value);
  });
}

MS_PORTABLE signed char nearest_code(float level) {
  constexpr float kRounder = 0x1.8p23F;  // Adding this rounds the fraction away.
  return static_cast<signed char>(bits_of(level + kRounder));
}

template <class Team>
MS_PORTABLE void encode_with_care(Team team, int block, Tile& tile, Int8Block& bytes) {
  find_largest(team, block, 1, tile, [](float x) { return is_finite(x) ? magnitude(x) : 0; });
  const float scale = tile.highs[block][0] / Int8Block::kLevels;
  team.each(kBlock, [&](int i) {
    const float value = tile.values[block * kBlock + i];
    // A subnormal scale is coarse, so a finite value too may pass the last level.
    const float most = is_finite(value) ? Int8Block::kLevels : Int8Block::kInfinite;
    float level = value / (scale > 0 ? scale : 1);
    level = level < most ? level : most;
    level = level > -most ? level : -most;
    bytes.codes[i] = nearest_code(value == value ? level : Int8Block::kNotANumber);
  });
  team.each(1, [&](int) { bytes.scale = -scale; });
}

template <class Team>
MS_PORTABLE void encode(Team team, Span span, Tile& tile, Int8Block* blocks) {
  find_largest(team, 0, span.blocks, tile, [](float value) { return magnitude(value); });
  for (int block = 0; block < span.blocks; ++block) {
    const float largest = tile.highs[block][0];
    if (!is_finite(largest) || (largest > 0 && largest < Int8Block::kLevels * 0x1p-126F)) {
      encode_with_care(team, block, tile, blocks[block]);
      continue;
    }
    const float scale = largest > 0 ? largest / Int8Block::kLevels : 1;
    const float* values = &tile.values[Count{kBlock} * block];
    signed char* codes = blocks[block].codes;
    team.each(kBlock, [=](int i) { codes[i] = nearest_code(values[i] / scale); });
    team.each(1, [=](int) { blocks[block].scale = scale; });
  }
}

template <class Team>
MS_PORTABLE void encode(Team team, Span span, Tile& tile, OneBitBlock* blocks) {
  team.each(span.blocks, kColumns, [&tile, blocks](int block, int column) {
    float high = 0;
    float low = 0;
    unsigned bits = 0;
    unsigned positives = 0;
    MS_ROW_LOOP
    for (int row = 0; row < kRows; ++row) {
      const float value = tile.values[block * kBlock + row * kColumns + column];
      const unsigned mask = value > 0 ? ~0U : 0;
      const float share = value / kBlock;  // so that no sum overflows
      high += value_of(bits_of(share) & mask);
      low += value_of(bits_of(share) & ~mask);
      bits |= mask & 1U << row;
      positives -= mask;
    }
    blocks[block].columns[column] = bits;
    tile.highs[block][column] = high;
    tile.lows[block][column] = low;
    tile.tallies[block][column] = positives;
  });
  team.each(span.blocks, [&tile, blocks, span](int block) {
    float high = 0;
    float low = 0;
    int positives = 0;
    for (int column = 0; column < kColumns; ++column) {
      high += tile.highs[block][column];
      low += tile.lows[block][column];
      positives += static_cast<int>(tile.tallies[block][column]);
    }
    const int others = (block + 1 < span.blocks ? kBlock : span.count - block * kBlock) - positives;
    blocks[block].high = positives > 0 ? high / static_cast<float>(positives) * kBlock : 0;
    blocks[block].low = others > 0 ? low / static_cast<float>(others) * kBlock : 0;
  });
}

template <class Block>
MS_PORTABLE const Block* arrival(const ms_coding& step, unsigned index, Span span,
                                 Block* /*kind*/) {
  const char* bytes = step.arrivals + index * step.arrival_bytes;
  return reinterpret_cast<const Block*>(bytes) + span.first / kBlock;
}

// Adds the decoded arrivals to `values`. If the step has no input, the first one replaces them.
template <class Block, class Team>
MS_PORTABLE void add_arrivals(Team team, const ms_coding& step, Span span, float* values,
                              Block* kind) {
  for (unsigned index = 0; index < step.arrival_count; ++index) {
    const Block* blocks = arrival(step, index, span, kind);
    if (index == 0 && step.input == nullptr) {
      decode(team, span, blocks, Replace{values});
    } else {
      decode(team, span, blocks, Add{values});
    }
  }
}

// If `errors` is not null, it gets what the encoding leaves out, times `factor`.
template <class Block, class Team>
MS_PORTABLE void encode_tile(Team team, const ms_coding& step, Span span, Tile& tile, float* errors,
                             float factor, Block* /*kind*/) {
  Block* blocks = reinterpret_cast<Block*>(step.encoded) + span.first / kBlock;
  encode(team, span, tile, blocks);
  if (errors == nullptr) return;
  decode(team, span, static_cast<const Block*>(blocks), KeepError{tile.values, errors, factor});
}

}  // namespace ms_codecs

#endif
