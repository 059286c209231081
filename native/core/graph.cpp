#include "core/graph.hpp"

#include <algorithm>

namespace ms {

bool Graph::is_started(const Request& request) const {
  return std::find(started_.begin(), started_.end(), &request) != started_.end();
}

void Graph::add(std::span<const Command> commands) {
  commands_.insert(commands_.end(), commands.begin(), commands.end());
}

void Graph::note_start(Request& request) {
  requests_.insert(request.shared_from_this());
  started_.push_back(&request);
}

void Graph::note_wait(const Request& request) { std::erase(started_, &request); }

void Graph::note_replay(const Graph& inner) {
  requests_.insert(inner.requests_.begin(), inner.requests_.end());
}

}  // namespace ms
