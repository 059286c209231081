// A histogram of nanoseconds, whose buckets are at most a sixteenth as wide as their values.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace ms::trace {

struct Latencies {
  static constexpr unsigned kSteps = 16;    // buckets in an octave
  static constexpr unsigned kOctaves = 44;  // enough for more than a day

  void add(std::uint64_t nanoseconds) {
    const auto shift = static_cast<unsigned>(std::bit_width(nanoseconds / kSteps / 2));
    const std::uint64_t bucket = std::uint64_t{shift} * kSteps + (nanoseconds >> shift);
    ++counts[std::min<std::uint64_t>(bucket, counts.size() - 1)];
    longest = std::max(longest, nanoseconds);
  }

  static std::uint64_t middle_of(std::uint64_t bucket) {
    const std::uint64_t shift = std::max<std::uint64_t>(bucket / kSteps, 1) - 1;
    return ((2 * (bucket - shift * kSteps) + 1) << shift) / 2;
  }

  std::array<std::uint64_t, std::size_t{kSteps} * kOctaves> counts{};
  std::uint64_t longest = 0;
};

}  // namespace ms::trace
