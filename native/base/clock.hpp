#pragma once

#include <algorithm>
#include <chrono>

namespace ms {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;
using namespace std::chrono_literals;

inline Duration from_seconds(double seconds) {
  constexpr double kForever = 1e9;  // thirty years, which still fits in nanoseconds
  return std::chrono::duration_cast<Duration>(
      std::chrono::duration<double>(std::min(seconds, kForever)));
}

inline double to_seconds(Duration span) { return std::chrono::duration<double>(span).count(); }

}  // namespace ms
