// Selects the top k on the host, in one pass over memory. A sample gives a bound that slightly more
// than k magnitudes reach, and the exact cut is found among those candidates. If the sample
// misleads, the cut is found in the whole vector, so the sample affects only the time.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include "base/codec/host_team.hpp"
#include "base/codec/sparse.hpp"

namespace ms_codecs {

// `sweep` calls its argument with every magnitude, of which there are at least `kept`.
template <class Sweep>
Cut find_cut(unsigned kept, Sweep sweep) {
  Cut cut{0, kept};
  for (int digit = 0; digit < kDigits; ++digit) {
    std::array<unsigned, kBins> bins{};
    sweep([&, known = cut.size](unsigned size) {
      if (shares_digits(size, known, digit)) ++bins[bin_of(size, digit)];
    });
    unsigned bin = kBins - 1;
    for (; bins[bin] < cut.ties; --bin) cut.ties -= bins[bin];
    cut.size |= bin << shift_of(digit);
  }
  return cut;
}

class Selector {
 public:
  explicit Selector(const ms_coding& step)
      : step_(step),
        stride_(std::max(kShortestStride, step.kept / kKeptInSample)),
        samples_(step.count / stride_),
        candidates_(static_cast<Candidate*>(step.workspace)) {
    const double expected = static_cast<double>(step.kept) / stride_;
    sample_rank_ = static_cast<unsigned>(expected + 4 * std::sqrt(expected) + 4);
    capacity_ = std::min(step.count, Count{2} * sample_rank_ * stride_ + step.kept);
  }

  // The list has a tile to spare, because collect() checks the capacity only between tiles.
  [[nodiscard]] Count workspace_bytes() const {
    return std::max(capacity_ + kTile, samples_) * sizeof(Candidate);
  }

  void run() {
    for (unsigned bound = estimate(); !collect(bound);) bound = cut_of_all().size;
    const Cut cut = cut_among(found_, step_.kept);
    *message_at(step_.encoded, step_).background = cut.size < kInfinity ? 0 : clear_non_finite();
    emit(cut);
  }

 private:
  struct Candidate {
    unsigned index;
    float value;
  };

  static constexpr unsigned kShortestStride = 32;
  static constexpr unsigned kKeptInSample = 64;
  static constexpr int kGroup = 64;

  [[nodiscard]] Cut cut_among(Count candidates, unsigned kept) const {
    return find_cut(kept, [&](auto see) {
      for (const Candidate& one : std::span(candidates_, candidates)) see(magnitude(one.value));
    });
  }

  unsigned estimate() {
    if (sample_rank_ > samples_) return 0;
    for (Count sample = 0; sample < samples_; ++sample) {
      // Evenly spaced samples might all fall in one column of a matrix.
      const Count jitter = (sample * 0x9E3779B9 & 0xFFFFFFFF) * stride_ >> 32;
      const Count index = sample * stride_ + jitter;
      candidates_[sample].value = input_at(step_.input, step_.input_type, index) +
                                  (residual_ != nullptr ? residual_[index] : 0);
    }
    return cut_among(samples_, sample_rank_).size;
  }

  [[gnu::cold, gnu::noinline]] Cut cut_of_all() {
    return find_cut(step_.kept, [&](auto see) { sweep(see); });
  }

  template <class See>
  void sweep(See see) {
    for (Count tile = 0; tile < tiles_in(step_.count); ++tile) {
      const Span span = span_of(step_, tile);
      load(HostTeam{}, step_, span, values_.data());
      for (int i = 0; i < span.count; ++i) see(magnitude(values_[i]));
    }
  }

  // Packs kGroup bytes, each zero or one, into one bit each.
  static std::uint64_t gather_bits(const std::uint8_t* flags) {
    static_assert(std::endian::native == std::endian::little);
    std::uint64_t bits = 0;
    for (int at = 0; at < kGroup; at += 8) {
      std::uint64_t eight = 0;
      std::memcpy(&eight, flags + at, sizeof eight);
      bits |= eight * 0x0102040810204080 >> 56 << at;
    }
    return bits;
  }

  // Lists the values above `bound`, and up to k equal to it. Returns whether it has the top k.
  bool collect(unsigned bound) {
    float* sums = step_.residual;
    alignas(64) std::array<std::uint8_t, kTile> flags;
    Count found = 0;
    Count ties = 0;
    for (Count tile = 0; tile < tiles_in(step_.count); ++tile) {
      const Span span = span_of(step_, tile);
      float* values = sums != nullptr ? sums + span.first : values_.data();
      load(HostTeam{}, step_, span, values);
      if (found > capacity_) continue;
      const unsigned least = ties < step_.kept ? bound : bound + 1;
      HostTeam::each(span.count, [&](int i) { flags[i] = magnitude(values[i]) >= least ? 1 : 0; });
      std::fill(flags.begin() + span.count, flags.end(), 0);
      for (int group = 0; group < span.count; group += kGroup) {
        for (auto bits = gather_bits(&flags[group]); bits != 0; bits &= bits - 1) {
          const int i = group + std::countr_zero(bits);
          if (magnitude(values[i]) == bound && ++ties > step_.kept) continue;
          candidates_[found++] = {static_cast<unsigned>(span.first + i), values[i]};
        }
      }
    }
    if (sums != nullptr) {  // A second pass must not add the input again.
      step_.input = std::exchange(step_.residual, nullptr);
      step_.input_type = MS_REAL_FLOAT32;
    }
    found_ = found;
    return found >= step_.kept && found <= capacity_;
  }

  // Zeroes the residual wherever it is not finite, and returns Message::background.
  [[gnu::cold, gnu::noinline]] float clear_non_finite() {
    Count count = 0;
    sweep([&](unsigned size) { count += size >= kInfinity ? 1 : 0; });
    for (float& value : std::span(residual_, residual_ != nullptr ? step_.count : 0)) {
      if (!is_finite(value)) value = 0;
    }
    return count > step_.kept ? value_of(kNan) : 0;
  }

  void emit(Cut cut) const {
    // The loop has no branch, because the processor could not predict it.
    Count kept = 0;
    for (const Candidate one : std::span(candidates_, found_)) {
      const bool is_kept_tie = magnitude(one.value) == cut.size && cut.ties > 0;
      cut.ties -= is_kept_tie ? 1 : 0;
      candidates_[kept] = one;
      kept += magnitude(one.value) > cut.size || is_kept_tie ? 1 : 0;
    }
    const Message message = message_at(step_.encoded, step_);
    Count tile = 0;
    for (unsigned at = 0; at < step_.kept; ++at) {
      const auto [index, value] = candidates_[at];
      while (tile <= index / kTile) message.starts[tile++] = at;
      message.values[at] = value;
      message.offsets[at] = static_cast<unsigned short>(index % kTile);
      if (residual_ != nullptr) residual_[index] = 0;
    }
    while (tile <= tiles_in(step_.count)) message.starts[tile++] = step_.kept;
  }

  alignas(64) std::array<float, kTile> values_;
  ms_coding step_;
  float* residual_ = step_.residual;
  unsigned stride_;
  Count samples_;
  unsigned sample_rank_ = 0;
  Count capacity_ = 0;
  Candidate* candidates_;
  Count found_ = 0;
};

}  // namespace ms_codecs
