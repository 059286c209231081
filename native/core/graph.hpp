// A graph is a recorded sequence of a queue's commands. It waits for every request that it starts,
// so it can be replayed any number of times, and inside another graph.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/request.hpp"
#include "core/triggers.hpp"

namespace ms {

class Graph {
 public:
  Graph(std::uint64_t queue_number, std::unique_ptr<Recording> recording)
      : queue_number_(queue_number), recording_(std::move(recording)) {}

  [[nodiscard]] std::uint64_t queue_number() const { return queue_number_; }
  [[nodiscard]] Recording& recording() const { return *recording_; }
  // Maps each request to the number of times that one replay starts it.
  [[nodiscard]] const auto& starts() const { return starts_; }

  // Throws if the graph is too deeply nested to go into another.
  void check_nesting() const;

  [[nodiscard]] bool is_started(const Request& request) const;
  [[nodiscard]] const std::vector<Request*>& started() const { return started_; }

  // Returns what the NICs must arm for `times` replays.
  [[nodiscard]] ArmingPlan arming_plan(std::uint64_t times,
                                       const std::shared_ptr<Loop>& loop) const;

  void add(std::span<const Command> commands, ArmingPlan&& arming_plan);
  void note_start(Request& request);
  void note_wait(const Request& request);
  void note_replay(const Graph& inner, std::uint64_t times);

 private:
  std::uint64_t queue_number_;
  std::unique_ptr<Recording> recording_;
  std::map<TriggerDevice*, std::shared_ptr<ArmingEntry::Entries>> entries_;
  std::unordered_map<RequestPtr, std::uint64_t> starts_;
  std::vector<Request*> started_;
  int depth_ = 1;
};

}  // namespace ms
