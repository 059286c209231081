// Yields the batches that a queue is going to start, in memory that does not grow with replays.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "transport/arming.hpp"

namespace ms::ofi {

class ArmingQueue {
 public:
  // Any thread may call append() and abandon(). current() and pass() need the engine's lock.
  void append(ArmingEntry entry) {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(entry));
  }

  void abandon() { is_abandoned_ = true; }

  [[nodiscard]] bool is_abandoned() const { return is_abandoned_; }

  // Whether current() has returned null because a loop has yet to decide on its next replay.
  [[nodiscard]] bool awaits_loop() const { return is_held_ && !is_abandoned_; }

  // Returns the next batch to arm, or null. It returns the same batch until pass() is called.
  const ArmingEntry* current() {
    if (is_abandoned_) return nullptr;
    for (;;) {
      if (frames_.empty() && !take_waiting()) return nullptr;
      Frame& frame = frames_.back();
      if (frame.index == frame.entries->size()) {
        frame.index = 0;
        if (++frame.done == frame.times) frames_.pop_back();
        continue;
      }
      if (frame.loop && frame.index == 0) {
        const auto [replays, has_ended] = frame.loop->progress();
        is_held_ = replays == frame.done && !has_ended;
        if (is_held_) return nullptr;
        if (replays == frame.done) {
          frames_.pop_back();
          continue;
        }
      }
      const ArmingEntry& entry = (*frame.entries)[frame.index];
      if (!entry.repeated) return &entry;
      ++frame.index;
      frames_.push_back({entry.repeated, entry.times, entry.loop});
    }
  }

  void pass() { ++frames_.back().index; }

 private:
  struct Frame {
    std::shared_ptr<const ArmingEntry::Entries> entries;
    std::uint64_t times = 1;
    std::shared_ptr<const Loop> loop;
    std::size_t index = 0;
    std::uint64_t done = 0;
  };

  bool take_waiting() {
    const std::scoped_lock lock(mutex_);
    if (waiting_.empty()) return false;
    frames_.push_back({std::make_shared<const ArmingEntry::Entries>(std::move(waiting_))});
    waiting_.clear();
    return true;
  }

  std::atomic<bool> is_abandoned_{false};
  std::mutex mutex_;
  ArmingEntry::Entries waiting_;
  std::vector<Frame> frames_;
  bool is_held_ = false;
};

}  // namespace ms::ofi
