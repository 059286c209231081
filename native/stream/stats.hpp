// Statistics of bytes sent, bytes received and time waited. Streams count only finished starts, and
// the bytes are computed from those counts on demand.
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

// The totals of a communicator's requests. Any thread may read them.
class CommStats final : public FlowSource {
 public:
  [[nodiscard]] Flows totals() const override;

 private:
  friend class RequestStats;

  mutable std::mutex mutex_;
  std::unordered_set<const RequestStats*> open_;
  Flows closed_;
};

class RequestStats : NonCopyable {
 public:
  struct Channel {
    FlowKey party;
    std::uint64_t bytes = 0;  // the message's size; unused for a pipe
  };

  RequestStats(CommStats& comm_stats, std::vector<Channel> channels);

  // plan() notes what one start moves. adopt_plan() applies that to the starts after `starts`.
  void plan(const Rounds& rounds);
  void adopt_plan(std::uint64_t starts);

  // These serve counts that are made in the stream. A tally keeps a channel's totals in `entry`,
  // and a planner adds each message that it has planned.
  void read_from(std::uint32_t channel, const ms_tally::Entry& entry);
  void add(std::span<const Carried> messages);

  // Reads the finishes from `executable`, which must live until the next follow() or close().
  void follow(const Executable& executable);
  void close() noexcept;

  // Only the thread that runs or watches the request may call this. Local lanes are ignored.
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
  std::vector<std::pair<std::uint32_t, const ms_tally::Entry*>> tallied_;

  // The mutex of `comm_stats_` guards these.
  const Executable* executable_ = nullptr;
  std::deque<Period> periods_;
  std::vector<Flow> settled_;  // the totals of the periods that have ended
};

}  // namespace ms
