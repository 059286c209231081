#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace ms::c {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count();
  }

 private:
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

// Calls `is_done` until it is true, or `timeout` seconds have passed.
template <class Condition>
bool poll_until(double timeout, Condition is_done) {
  constexpr double kYieldSeconds = 0.005;
  constexpr double kLongestSleep = 0.001;
  for (const Stopwatch watch; !is_done();) {
    const double waited = watch.seconds();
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
