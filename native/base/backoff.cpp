#include "base/backoff.hpp"

#include <thread>

namespace ms {
namespace {

constexpr Duration kSpin = 100us;
constexpr Duration kLongestSleep = 1ms;

// Set while yielding hands the core to threads that soon hand it back. They are most likely the
// ranks that we wait for, so spinning would only delay them. A thread that keeps the core for a
// whole time slice is not waiting for us, and against it spinning is the better bet.
thread_local bool core_is_shared = false;

void yield_and_learn(Time before) {
  std::this_thread::yield();
  const Duration away = Clock::now() - before;
  core_is_shared = away > 4us && away < 700us;
}

}  // namespace

void Backoff::rest() {
  now_ = Clock::now();
  if (since_ == Time{}) since_ = now_;
  const Duration waited = now_ - since_;
  if (waited < kSpin && !core_is_shared) return;

  resting_ = true;
  if (waited < (polls_ == Polls::kWatch ? 10ms : 100ms)) {
    yield_and_learn(now_);
  } else {
    // Oversleeping adds at most a few percent to a wait of this length.
    std::this_thread::sleep_for(std::min(waited / 64, kLongestSleep));
  }
}

}  // namespace ms
