// Chooses how one lane copies its long runs, by timing each method now and then. Not thread-safe.
//
// Between cores that share a cache, ordinary stores are best. Between chiplets or sockets, taking
// each line back from the reader costs twice as much as streaming it through memory. Which case
// holds depends on the placement, and in a virtual machine it changes as the job runs.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "base/clock.hpp"

namespace ms {

using BulkCopy = void (*)(std::byte* to, const std::byte* from, std::size_t bytes);

class BulkCopier {
 public:
  static constexpr std::size_t kSmallestPiece = std::size_t{8} << 10;

  BulkCopier() = default;
  // `footprint` is how many bytes are copied before the target is read.
  BulkCopier(std::size_t footprint, bool is_read_by_peer);

  // Calls `copy(function)`, which must move one piece of `bytes` with that BulkCopy function.
  template <class Copy>
  void run(std::size_t bytes, Copy copy) {
    if (turns_ >= turns_per_trial_) {
      turns_ = 0;
      turns_per_trial_ = std::min(2 * turns_per_trial_, kMostTurns);
    }
    const std::uint32_t turn = turns_++;
    // Each method is tried twice, as its first run finds the caches as the last method left them.
    const std::size_t method = turn < 2 * count_ ? turn / 2 : best_;
    if (turn < 2 * count_ ? turn % 2 == 0 : turn % kTurnsPerSample != 0) {
      copy(methods_[method].copy);
      return;
    }
    const Time began = Clock::now();
    copy(methods_[method].copy);
    learn(method, to_seconds(Clock::now() - began), bytes);
  }

 private:
  static constexpr std::uint32_t kFewestTurns = 128;  // from one trial to the next
  static constexpr std::uint32_t kMostTurns = 2048;
  static constexpr std::uint32_t kTurnsPerSample = 16;

  struct Method {
    BulkCopy copy = nullptr;
    bool slows_reader = false;
    double seconds_per_byte = 0;  // zero until it has been tried
  };

  void learn(std::size_t method, double seconds, std::size_t bytes);

  std::array<Method, 4> methods_{};
  std::uint32_t count_ = 0;
  std::uint32_t turns_ = 0;
  std::uint32_t turns_per_trial_ = kFewestTurns;
  std::size_t best_ = 0;
};

}  // namespace ms
