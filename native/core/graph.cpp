#include "core/graph.hpp"

#include <algorithm>

namespace ms {

// Replaying, arming and freeing a graph all recurse.
void Graph::check_nesting() const {
  constexpr int kDeepest = 100;
  if (depth_ < kDeepest) return;
  throw Error(MS_ERR_USAGE, "graphs may be nested at most ", kDeepest,
              " deep; to repeat a graph, replay it with a count");
}

bool Graph::is_started(const Request& request) const {
  return std::find(started_.begin(), started_.end(), &request) != started_.end();
}

Forecast Graph::forecast(std::uint64_t times) const {
  Forecast forecast;
  if (times == 0) return forecast;
  for (const auto& [armourer, legs] : legs_) {
    forecast[armourer].push_back({.repeated = legs, .times = times});
  }
  return forecast;
}

void Graph::add(std::span<const Command> commands, Forecast&& forecast) {
  recording_->add(commands);
  for (auto& [armourer, added] : forecast) {
    auto& legs = legs_[armourer];
    if (!legs) legs = std::make_shared<Leg::Legs>();
    std::move(added.begin(), added.end(), std::back_inserter(*legs));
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
