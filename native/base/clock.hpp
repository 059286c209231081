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

// Times a polling loop for its time-out, leaving out time while the process was suspended. A
// process is not told of a suspension, so a long gap between two polls is taken for one.
class Stopwatch {
 public:
  explicit Stopwatch(Duration timeout) : timeout_(timeout) {}

  // A long gap still counts a little, so that a starved loop times out too.
  static Duration time_awake(Duration gap, Duration timeout) {
    constexpr Duration kLongestGap = 150ms;
    return gap <= kLongestGap ? gap : std::min(kLongestGap, timeout / 16);
  }

  // Returns the time since the first call. Call it at every poll.
  Duration read(Time now) {
    if (last_ != Time{}) elapsed_ += time_awake(now - last_, timeout_);
    last_ = now;
    return elapsed_;
  }
  bool has_expired(Time now) { return read(now) >= timeout_; }

  [[nodiscard]] bool is_running() const { return last_ != Time{}; }
  [[nodiscard]] Duration timeout() const { return timeout_; }

 private:
  Duration timeout_;
  Duration elapsed_{};
  Time last_{};
};

}  // namespace ms
