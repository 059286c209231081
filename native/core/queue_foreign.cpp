// The part of Queue that handles foreign graphs, which the user captures with CUDA or HIP.
#include <utility>

#include "core/queue.hpp"

namespace ms {

// Finds out whether the user is capturing the stream. Each call that may be captured begins here.
void Queue::find_recording() {
  if (own_graph_ || !stream_->place().is_gpu()) return;
  recording_ = nullptr;
  foreign_ = nullptr;
  const std::uint64_t capture = stream_->find_foreign_capture();
  if (capture == 0) return;
  if (const Error* failure = stream_->failure()) throw Error(*failure);
  auto known = foreign_graphs_.find(capture);
  if (known == foreign_graphs_.end()) {
    Graph graph(number_, stream_->join_foreign_capture());
    known = foreign_graphs_.emplace(capture, ForeignGraph{std::move(graph)}).first;
    has_foreign_graphs_ = true;
  }
  foreign_ = &known->second;
  recording_ = &foreign_->graph;
}

void Queue::refuse_foreign_capture(std::string_view what) {
  if (own_graph_ || !stream_->place().is_gpu()) return;
  recording_ = nullptr;
  foreign_ = nullptr;
  if (stream_->find_foreign_capture() == 0) return;
  throw Error(MS_ERR_USAGE, "the stream is being captured by somebody else, and ", what,
              " cannot be part of that graph; starts, waits and kernels can");
}

// The graph may be replayed at any time, so the request must keep this queue and its present plan.
void Queue::add_to_foreign_graph(Request& request) {
  Request::Booking& booking = request.booking;
  if (booking.revision != nullptr) {
    const Command command = Command::install(request.executable(), booking.revision);
    recording_->add({&command, 1}, {});
    booking.revision = nullptr;
    request.note_install();
  }
  book(request, 0);
  booking.has_final_plan = true;
}

void Queue::release_requests(ForeignGraph& foreign) {
  if (std::exchange(foreign.has_let_go, true)) return;
  for (const auto& [request, starts] : foreign.graph.starts()) --request->booking.foreign_graphs;
}

void Queue::drop_destroyed_graphs() {
  for (auto next = foreign_graphs_.begin(); next != foreign_graphs_.end();) {
    const auto entry = next++;
    ForeignGraph& foreign = entry->second;
    if (!foreign.graph.recording().is_destroyed()) continue;
    release_requests(foreign);
    foreign.triggers.close(*stream_);
    foreign_graphs_.erase(entry);
  }
  has_foreign_graphs_ = !foreign_graphs_.empty();
}

void Queue::keep_for_foreign_graph(std::shared_ptr<void> thing) {
  const std::scoped_lock lock(mutex_);
  find_recording();
  if (foreign_ != nullptr) foreign_->kept.push_back(std::move(thing));
}

}  // namespace ms
