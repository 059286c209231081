// Estimates how far a job is through its iteration, for MLCC. Gaps in the traffic mark the
// iterations, so it works alike for a graph, a Python loop and the buckets of a backward pass.
#pragma once

#include <numeric>
#include <utility>

#include "base/clock.hpp"
#include "transport/proxy/recent.hpp"

namespace ms::proxy {

class IterationTracker {
 public:
  // Call this when traffic resumes after a gap. A long enough gap begins a new iteration.
  void resume(Duration gap) {
    if (gap < kShortestGap || 2 * gap < typical(gaps_.add(gap))) return;
    const auto totals = totals_.add(std::exchange(acknowledged_, 0));
    usual_total_ = totals[totals.size() / 2];
  }

  void acknowledge(std::size_t bytes) { acknowledged_ += bytes; }

  // Returns a fraction from 0 to 1. `outstanding` bytes have been started and not acknowledged.
  [[nodiscard]] double progress(std::size_t outstanding) const {
    const std::size_t total = std::max({usual_total_, acknowledged_ + outstanding, std::size_t{1}});
    return static_cast<double>(acknowledged_) / static_cast<double>(total);
  }

 private:
  static constexpr Duration kShortestGap = 1ms;

  // Returns the median weighted by time, which many short gaps cannot drag down. The longest gaps
  // are left out, as a checkpoint or a straggler would otherwise hide every boundary after it.
  static Duration typical(std::span<const Duration> gaps) {
    gaps = gaps.first(gaps.size() - std::min<std::size_t>(2, (gaps.size() - 1) / 2));
    Duration left = std::reduce(gaps.begin(), gaps.end()) / 2;
    return *std::ranges::find_if(gaps, [&](Duration gap) { return (left -= gap) < 0s; });
  }

  Recent<Duration, 256> gaps_;
  Recent<std::size_t, 3> totals_;
  std::size_t usual_total_ = 0;
  std::size_t acknowledged_ = 0;
};

}  // namespace ms::proxy
