#include "base/backoff.hpp"

#include <thread>

namespace ms {
namespace {

constexpr Duration kSpin = 100us;
constexpr Duration kLongestSleep = 1ms;

// Each thread learns how long to spin from how long its yields keep it off the core.
thread_local Duration spin = kSpin;
thread_local int quick_yields = 0;

Time yield_and_learn(Time before) {
  // The scheduler often returns at once even on a crowded core, so one quick yield says little.
  constexpr int kQuickYieldsOfAFreeCore = 64;
  std::this_thread::yield();
  const Time after = Clock::now();
  const Duration away = after - before;
  if (away < 4us) {
    quick_yields = std::min(quick_yields + 1, kQuickYieldsOfAFreeCore);
    if (quick_yields == kQuickYieldsOfAFreeCore) spin = kSpin;
    return after;
  }
  // Threads that soon hand the core back are probably the ranks that we wait for, and spinning only
  // delays them. If one keeps the core for a time slice, yields are costly and a short spin pays.
  quick_yields = 0;
  spin = away < 700us ? Duration::zero() : kSpin / 10;
  return after;
}

}  // namespace

void Backoff::rest() {
  now_ = Clock::now();
  if (since_ == Time{}) woke_ = since_ = now_;
  const Time before = woke_;
  const Duration waited = now_ - since_;
  if (waited < spin) {
    woke_ = now_;
  } else if (waited < (polls_ == Polls::kWatch ? 10ms : 100ms)) {
    resting_ = true;
    woke_ = yield_and_learn(now_);
  } else {
    resting_ = true;
    // Oversleeping adds at most a few percent to a wait of this length.
    std::this_thread::sleep_for(std::min(waited / 64, kLongestSleep));
    woke_ = Clock::now();
  }
  elapsed_ = woke_ - before;
}

}  // namespace ms
