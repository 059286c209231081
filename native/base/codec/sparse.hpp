// The wire format of the top-k codec, and the sum of all the ranks' messages.
#ifndef MS_CODEC_SPARSE_HPP
#define MS_CODEC_SPARSE_HPP

#include "tile.hpp"

namespace ms_codecs {

// The kept elements are in order of index, so each needs only its offset in its tile.
struct Message {
  float* background;  // Added to every element: NaN if over k values are not finite, else 0.
  unsigned* starts;   // where each tile's elements begin, and where the last tile's end
  float* values;
  unsigned short* offsets;
};

MS_PORTABLE Message message_at(const char* address, const ms_coding& step) {
  auto* background = reinterpret_cast<float*>(const_cast<char*>(address));
  auto* starts = reinterpret_cast<unsigned*>(background + 1);
  auto* values = reinterpret_cast<float*>(starts + tiles_in(step.count) + 1);
  return {background, starts, values, reinterpret_cast<unsigned short*>(values + step.kept)};
}

// The k-th largest magnitude is found a digit at a time, from the top.
constexpr int kDigits = 3;
constexpr int kDigitBits = 11;
constexpr int kBins = 1 << kDigitBits;

MS_PORTABLE int shift_of(int digit) { return (kDigits - 1 - digit) * kDigitBits; }

// Whether `size` and `cut` agree in all the digits above `digit`.
MS_PORTABLE bool shares_digits(unsigned size, unsigned cut, int digit) {
  return (size ^ cut) >> shift_of(digit) >> kDigitBits == 0;
}

MS_PORTABLE unsigned bin_of(unsigned size, int digit) { return (size >> shift_of(digit)) % kBins; }

// Top-k keeps every magnitude above `size`, and the first `ties` magnitudes that equal it.
struct Cut {
  unsigned size, ties;
};

// The state that a GPU's selection passes share. A counter for each tile follows it in memory.
struct Selection {
  Cut cut;
  unsigned bins[kBins];
};

// Calls `use(offset, value)` for each element that a rank has sent for this tile, in order of rank.
template <class Team, class Use>
MS_PORTABLE void each_arrival(Team team, const ms_coding& step, Span span, Use use) {
  for (unsigned rank = 0; rank < step.arrival_count; ++rank) {
    const Message message = message_at(step.arrivals + rank * step.arrival_bytes, step);
    const unsigned first = message.starts[span.first / kTile];
    const auto count = static_cast<int>(message.starts[span.first / kTile + 1] - first);
    team.each(count, [=](int i) { use(message.offsets[first + i], message.values[first + i]); });
  }
}

// Sums all ranks' elements of this tile, times `scale`, into `values`. Every rank gets the same
// bits. Returns whether all the sums are finite.
template <class Team>
MS_PORTABLE bool merge(Team team, const ms_coding& step, Span span, Tile& tile, float* values,
                       float scale) {
  float background = 0;
  for (unsigned rank = 0; rank < step.arrival_count; ++rank) {
    background += *message_at(step.arrivals + rank * step.arrival_bytes, step).background;
  }
  unsigned* has_overflowed = &tile.tallies[0][0];
  // This comes first, so that every thread has read the last call's flag before it is cleared.
  team.each(span.count, [=](int i) { values[i] = background; });
  team.each(1, [=](int) { *has_overflowed = is_finite(background) ? 0 : 1; });
  each_arrival(team, step, span, [=](int at, float value) {
    values[at] += value * scale;
    if (!is_finite(values[at])) *has_overflowed = 1;
  });
  return *has_overflowed == 0;
}

}  // namespace ms_codecs

#endif
