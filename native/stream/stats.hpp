// What has been sent, received and waited for. Streams count nothing but finished starts, so the
// bytes are worked out when somebody asks.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "stream/program.hpp"
#include "trace/flows.hpp"

namespace ms {

// A communicator's totals. Any thread may ask.
class CommStats final : public FlowSource {
 public:
  [[nodiscard]] Flows totals() const override;

 private:
  friend class RequestStats;

  mutable std::mutex mutex_;
  std::unordered_set<const RequestStats*> open_;
  Flows closed_;
};

// One request's part of those.
class RequestStats {
 public:
  struct Channel {
    Party party;
    std::uint64_t bytes = 0;  // of its message, unless it is a pipe
  };

  RequestStats(CommStats& comm_stats, std::vector<Channel> channels);
  RequestStats(const RequestStats&) = delete;
  RequestStats& operator=(const RequestStats&) = delete;

  // What each start is going to move, and then from when: after the first `starts`.
  void plan(const Rounds& rounds);
  void adopt_plan(std::uint64_t starts);

  // Counts the executable's finishes, until the next call or close(). It must live that long.
  void follow(const Executable& executable);
  void close() noexcept;

  // For the one thread that runs or watches the request. A local lane's channel is ignored.
  void charge(std::uint32_t channel, Duration waited) {
    if (channel >= waited_.size()) return;
    const Duration before = waited_[channel].load(std::memory_order_relaxed);
    waited_[channel].store(before + waited, std::memory_order_relaxed);
  }

 private:
  friend class CommStats;

  struct Period {
    std::uint64_t starts_before;
    std::vector<Flow> per_start;  // by channel
  };

  void add_to(Flows& totals) const;

  CommStats& comm_stats_;
  std::vector<Channel> channels_;
  std::vector<std::atomic<Duration>> waited_;
  std::vector<Flow> planned_;

  // Under the lock of `comm_stats_`.
  const Executable* executable_ = nullptr;
  std::deque<Period> periods_;
  std::vector<Flow> settled_;  // of the periods that are over
};

}  // namespace ms
