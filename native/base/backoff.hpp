// Paces one thread's polling loop: it spins, then yields, then sleeps.
#pragma once

#include <cstdint>

#include "base/clock.hpp"

namespace ms {

class Backoff {
 public:
  enum class Polls : std::uint8_t {
    kWatch,     // a poll only reads flags
    kMoveData,  // a poll drives a network library, so it is slow, and sleeping stalls the transfer
  };

  explicit Backoff(Polls polls = Polls::kWatch) : polls_(polls) {}

  // Call this after a poll that found nothing. Returns true if it has updated now() and elapsed().
  bool pause() {
    if (polls_ == Polls::kWatch && !resting_ && ++count_ % kPollsPerClockRead != 0) return false;
    rest();
    return true;
  }

  void reset() {  // Call this after a poll that moved something.
    count_ = 0;
    resting_ = false;
    since_ = {};
  }

  [[nodiscard]] Time now() const { return now_; }
  // The time between the last two pauses that returned true, or since the loop began to rest.
  [[nodiscard]] Duration elapsed() const { return elapsed_; }

 private:
  static constexpr unsigned kPollsPerClockRead = 128;

  void rest();

  Polls polls_;
  bool resting_ = false;
  unsigned count_ = 0;
  Time since_{};
  Time now_{};
  Time woke_{};
  Duration elapsed_{};
};

}  // namespace ms
