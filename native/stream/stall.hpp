// Watches a wait that makes no progress, and decides when it has failed. One thread at a time may
// use a Stall, except that any thread may call description().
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
  std::size_t count = 0;  // the number of stuck lanes; `channels` may list fewer
};

class Stall {
 public:
  explicit Stall(Duration timeout) : watch_(timeout) {}

  // Call this periodically, each time after polling the lanes. Returns the error that should fail
  // the stream, if any. `look` lists the stuck lanes, and `find_fault` checks every request.
  std::optional<Error> review(Time now, const std::function<Stuck()>& look,
                              const std::function<std::optional<Error>()>& find_fault);

  // Call this when the wait has moved or ended.
  void clear() {
    if (watch_.is_running()) reset();
  }

  [[nodiscard]] std::string description() const;

 private:
  void reset();
  [[nodiscard]] std::optional<Error> verdict(Duration waited, const Stuck& stuck) const;

  Stopwatch watch_;
  Time next_check_{};
  std::optional<Duration> probed_at_;  // the stopwatch's reading when the peers were probed
  std::optional<Error> suspicion_;
  bool is_described_ = false;
  mutable std::mutex description_mutex_;
  std::string description_;
};

}  // namespace ms
