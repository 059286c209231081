// The executions that a host stream has started but not finished. The thread that drives the stream
// owns them, and parks them during a kernel so that the progress thread can advance them.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "base/progress_thread.hpp"
#include "stream/host/execution.hpp"
#include "trace/recorder.hpp"

namespace ms {

class InFlight final : private ProgressThread::Client, NonCopyable {
 public:
  InFlight() { progress_thread_.add(this); }
  ~InFlight() { progress_thread_.remove(this); }

  [[nodiscard]] bool empty() const { return head_ == nullptr; }
  void clear() { head_ = nullptr; }

  void add(Execution* execution) {
    execution->next_in_flight = head_;
    head_ = execution;
  }

  bool advance() {
    bool moved = false;
    for (Execution** link = &head_; *link != nullptr;) {
      Execution* execution = *link;
      moved |= execution->advance();
      if (execution->is_done()) {
        *link = execution->next_in_flight;
        if (execution->span != trace::kNoSlot) [[unlikely]] {
          trace::Recorder::get()->close(std::exchange(execution->span, trace::kNoSlot));
        }
      } else {
        link = &execution->next_in_flight;
      }
    }
    return moved;
  }

  void park() {
    // Release: orders our work on the executions before the progress thread's.
    parking_.store(++parkings_, std::memory_order_release);
    progress_thread_.alert();
  }

  void unpark() {
    std::uint64_t expected = parkings_;
    // Acquire: orders the progress thread's work on the executions before ours.
    while (
        !parking_.compare_exchange_weak(expected, parkings_ | kOver, std::memory_order_acquire)) {
      expected = parkings_;
      std::this_thread::yield();
    }
  }

  // Any thread may call this. It does nothing if another has borrowed the executions.
  bool advance_if_parked() {
    return borrow(parking_.load(std::memory_order_relaxed)) == Need::kMore;
  }

  // Keeps the progress thread away for good. Any thread may call this when the stream fails.
  void abandon() { abandoned_.store(true, std::memory_order_relaxed); }

  [[nodiscard]] bool is_borrowed() const {
    return (parking_.load(std::memory_order_acquire) & kBorrowed) != 0;  // pairs with borrow()
  }

 private:
  static constexpr std::uint64_t kOver = std::uint64_t{1} << 63;
  static constexpr std::uint64_t kBorrowed = std::uint64_t{1} << 62;

  // Takes over only if two visits in a row find the same parking, so short kernels are left alone.
  Need attend() noexcept override {
    std::uint64_t parking = parking_.load(std::memory_order_relaxed);
    if (std::exchange(last_seen_, parking) != parking) return Need::kWatch;
    return borrow(parking);
  }

  Need borrow(std::uint64_t parking) {
    if ((parking & kOver) != 0 || abandoned_.load(std::memory_order_relaxed)) return Need::kNothing;
    if ((parking & kBorrowed) != 0) return Need::kWatch;
    // The acquire pairs with the release in park(), and the release below with unpark().
    if (!parking_.compare_exchange_strong(parking, parking | kBorrowed,
                                          std::memory_order_acquire)) {
      return Need::kWatch;
    }
    const bool moved = advance();
    const Need need = empty() ? Need::kNothing : (moved ? Need::kMore : Need::kWatch);
    parking_.store(parking, std::memory_order_release);
    return need;
  }

  Execution* head_ = nullptr;
  std::uint64_t parkings_ = 0;
  std::atomic<std::uint64_t> parking_{kOver};
  std::atomic<bool> abandoned_{false};
  std::uint64_t last_seen_ = kOver;
  ProgressThread& progress_thread_ = ProgressThread::shared();
};

}  // namespace ms
