#pragma once

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "mpistream_process.h"

namespace ms::c {

// Times a polling loop for its time-out, without the time for which the job was suspended.
class Stopwatch {
 public:
  explicit Stopwatch(double timeout) : timeout_(timeout) {}

  // Call it at every poll.
  double read() {
    const auto before = std::exchange(last_, std::chrono::steady_clock::now());
    return seconds_ +=
           ms_time_awake(std::chrono::duration<double>(last_ - before).count(), timeout_);
  }
  bool has_expired() { return read() >= timeout_; }

 private:
  double timeout_;
  double seconds_ = 0;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

// Calls `is_done` until it is true, or `timeout` seconds have passed.
template <class Condition>
bool poll_until(double timeout, Condition is_done) {
  constexpr double kYieldSeconds = 0.005;
  constexpr double kLongestSleep = 0.001;
  for (Stopwatch watch(timeout); !is_done();) {
    const double waited = watch.read();
    if (waited >= timeout) return false;
    if (waited < kYieldSeconds) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(
          std::chrono::duration<double>(std::min(waited / 32, kLongestSleep)));
    }
  }
  return true;
}

}  // namespace ms::c
