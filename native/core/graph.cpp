#include "core/graph.hpp"

namespace ms {

// The depth is limited because replaying, arming and freeing a graph all recurse.
void Graph::check_nesting() const {
  constexpr int kDeepest = 100;
  if (depth_ < kDeepest) return;
  throw Error(MS_ERR_USAGE, "graphs may be nested at most ", kDeepest,
              " deep; to repeat a graph, replay it with a count");
}

bool Graph::is_started(const Request& request) const {
  return std::find(started_.begin(), started_.end(), &request) != started_.end();
}

ArmingPlan Graph::arming_plan(std::uint64_t times, const std::shared_ptr<Loop>& loop) const {
  ArmingPlan arming_plan;
  if (times == 0) return arming_plan;
  for (const auto& [device, entries] : entries_) {
    arming_plan[device].push_back({.repeated = entries, .times = times, .loop = loop});
  }
  return arming_plan;
}

void Graph::add(std::span<const Command> commands, ArmingPlan&& arming_plan) {
  recording_->add(commands);
  for (auto& [device, added] : arming_plan) {
    auto& entries = entries_[device];
    if (!entries) entries = std::make_shared<ArmingEntry::Entries>();
    std::move(added.begin(), added.end(), std::back_inserter(*entries));
  }
}

void Graph::note_start(Request& request) {
  ++starts_[request.shared_from_this()];
  started_.push_back(&request);
}

void Graph::note_wait(const Request& request) { std::erase(started_, &request); }

void Graph::note_replay(const Graph& inner, std::uint64_t times) {
  depth_ = std::max(depth_, inner.depth_ + 1);
  for (const auto& [request, starts] : inner.starts_) starts_[request] += times * starts;
}

}  // namespace ms
