// Runs loops (base/loop.hpp) in a GPU stream. A WHILE node does that with no help from the host.
// Where there is none, a kernel holds the stream, while a thread launches each replay into a side
// stream. So in both cases the caller goes on, and its later work follows the loop.
#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <thread>

#include "stream/gpu/capture.hpp"

namespace ms::gpu {

class Looper : NonCopyable {
 public:
  // A loop counts as this many operations, so a full backlog has at most kMostLoops of them.
  static constexpr std::uint64_t kOperations = 2;

  Looper(Stream& owner, Handle stream, const StreamState& state);
  ~Looper();  // The owner must have failed or been closed.

  // Call these two in turn. The first returns the word in which the loop's progress will appear.
  const std::uint64_t* prepare(Loop& loop);
  void launch(const Capture& capture, std::uint64_t times);

  // Whether the thread has nothing left in the side stream, and will launch nothing more.
  [[nodiscard]] bool is_idle();

  // The monitor calls this. It fails the stream if another thread keeps ours out of the driver.
  void watch(Time now);

 private:
  struct Job {
    const Capture* capture;
    std::shared_ptr<Loop> loop;
    std::uint64_t number;
  };

  void work();
  void drive(const Job& job);
  bool await_verdict(const Loop& loop, std::uint64_t launched);
  void release(std::uint64_t number);

  Stream& owner_;
  Handle stream_;
  const StreamState& state_;
  ms_device::LoopLaunch check_{};
  std::uint64_t count_ = 0;
  std::array<std::shared_ptr<Loop>, ms_device::kMostLoops> borrowers_;  // of Status::loops

  std::atomic<std::uint64_t> driver_calls_{0};  // odd while the thread is in one
  std::uint64_t calls_seen_ = 0;
  Stopwatch in_driver_;

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::deque<Job> jobs_;
  bool is_closing_ = false;
  std::optional<SideStream> side_;
  Handle side_stream_ = nullptr;
  std::thread thread_;
};

}  // namespace ms::gpu
