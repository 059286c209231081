#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "base/clock.hpp"
#include "stream/execution.hpp"

namespace ms {

// Watches a wait that is getting nowhere, and decides when to give it up.
class Stall {
 public:
  explicit Stall(Duration timeout) : timeout_(timeout) {}

  // Call now and then during the wait. Returns the reason to fail the stream, once there is one.
  std::optional<Error> review(Execution& execution, Time now);

  // Call when the wait has moved or ended.
  void clear() {
    if (since_ != Time{}) reset();
  }

  // What the wait lacks, for any thread to read. Empty unless it has been stuck for a moment.
  [[nodiscard]] std::string description() const;

 private:
  void reset();

  Duration timeout_;
  Time since_{};
  Time next_check_{};
  bool is_described_ = false;
  mutable std::mutex description_mutex_;
  std::string description_;
};

}  // namespace ms
