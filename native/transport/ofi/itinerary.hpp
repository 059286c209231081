#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "transport/arming.hpp"

namespace ms::ofi {

// Walks a queue's future batch by batch, in memory that does not grow with a graph's replays.
class Itinerary {
 public:
  // These two on any thread.
  void append(Leg leg) {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(leg));
  }

  void abandon() { is_abandoned_ = true; }

  [[nodiscard]] bool is_abandoned() const { return is_abandoned_; }

  // The batch that is due, or null. It stays the same until pass().
  const Leg* current() {
    if (is_abandoned_) return nullptr;
    for (;;) {
      if (frames_.empty() && !take_waiting()) return nullptr;
      Frame& frame = frames_.back();
      if (frame.index == frame.legs->size()) {
        frame.index = 0;
        if (--frame.times == 0) frames_.pop_back();
        continue;
      }
      const Leg& leg = (*frame.legs)[frame.index];
      if (!leg.repeated) return &leg;
      ++frame.index;
      frames_.push_back({leg.repeated, 0, leg.times});
    }
  }

  void pass() { ++frames_.back().index; }

 private:
  struct Frame {
    std::shared_ptr<const Leg::Legs> legs;
    std::size_t index = 0;
    std::uint64_t times = 1;
  };

  bool take_waiting() {
    const std::scoped_lock lock(mutex_);
    if (waiting_.empty()) return false;
    frames_.push_back({std::make_shared<const Leg::Legs>(std::move(waiting_))});
    waiting_.clear();
    return true;
  }

  std::atomic<bool> is_abandoned_{false};
  std::mutex mutex_;
  Leg::Legs waiting_;
  std::vector<Frame> frames_;
};

}  // namespace ms::ofi
