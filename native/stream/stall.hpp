#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "base/clock.hpp"
#include "stream/program.hpp"

namespace ms {

// The lanes that hold up one start of a program.
struct Stuck {
  Program::Diagnostics* diagnostics = nullptr;
  std::uint64_t step = 0;
  std::vector<std::uint32_t> channels;
  std::size_t count = 0;  // which may be more than are listed
};

// Watches a wait that is getting nowhere, and decides when to give it up.
class Stall {
 public:
  explicit Stall(Duration timeout) : watch_(timeout) {}

  // Call now and then during the wait, each time after the lanes have been polled again. Returns
  // the reason to fail the stream, once there is one. `find_fault` looks beyond the awaited lanes.
  std::optional<Error> review(Time now, const std::function<Stuck()>& look,
                              const std::function<std::optional<Error>()>& find_fault);

  // Call when the wait has moved or ended.
  void clear() {
    if (watch_.is_running()) reset();
  }

  // What the stream is doing, for any thread to read.
  [[nodiscard]] std::string description() const;

 private:
  void reset();
  [[nodiscard]] std::optional<Error> verdict(Duration waited, const Stuck& stuck) const;

  Stopwatch watch_;
  Time next_check_{};
  std::optional<Duration> probed_at_;  // by the watch
  std::optional<Error> suspicion_;
  bool is_described_ = false;
  mutable std::mutex description_mutex_;
  std::string description_;
};

}  // namespace ms
