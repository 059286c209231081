// How a queue's work ends: it is waited for, it fails, or the queue and its requests are freed.
#include <algorithm>
#include <utility>

#include "core/queue.hpp"
#include "trace/writer.hpp"

namespace ms {

bool Queue::await(Ticket ticket, Duration patience) {
  stream_->await(ticket, patience);
  const Error* failure = stream_->failure();
  const bool is_reached = stream_->completed() >= ticket;
  return conclude(is_reached, is_reached ? nullptr : failure);
}

bool Queue::synchronize(Duration patience) {
  const bool is_reached = conclude(stream_->await_all(patience), nullptr);
  return stream_->failure() == nullptr ? is_reached : conclude(false, stream_->failure());
}

void Queue::review_loops() {
  const std::scoped_lock lock(mutex_);
  settle_loops();
  if (const auto error = loops_.find_disagreement()) stream_->fail(*error);
}

bool Queue::conclude(bool is_reached, const Error* failure) {
  if (has_loops_) review_loops();
  if (is_reached && needs_verifying_) verify();
  if (failure != nullptr) break_requests();  // before the user learns of the failure
  if (has_freed_ || has_foreign_graphs_) {
    const std::scoped_lock lock(mutex_);
    close_freed();
  }
  if (failure == nullptr) return is_reached;
  trace::TraceWriter::get().note_failure(failure->what());  // the caller may end the job at once
  if (!has_loops_) throw Error(*failure);
  const std::scoped_lock lock(mutex_);
  throw loops_.explain(*failure);
}

void Queue::verify() {
  try {
    const std::scoped_lock lock(mutex_);
    for (const RequestPtr& request : booked_) request->verify();
  } catch (const Error& error) {
    stream_->fail(error);
    break_requests();
    throw;
  }
}

// Gives up if the lock is taken, since the stream will ask again.
std::optional<Error> Queue::find_fault() {
  if (!needs_verifying_) return std::nullopt;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return std::nullopt;
  for (const RequestPtr& request : booked_) {
    const Executable* executable = request->executable();
    if (executable == nullptr || request->booking.is_withdrawn) continue;
    if (auto error = executable->program().diagnostics->find_fault()) return error;
  }
  return std::nullopt;
}

void Queue::abort() {
  stream_->fail(Error(MS_ERR_USAGE, "the queue was aborted"));
  break_requests();  // now, as a running kernel may keep the stream from stopping for a while
  stream_->await(stream_->submitted() + 1, 500ms);
}

void Queue::break_requests() {
  const std::scoped_lock lock(mutex_);
  is_broken_ = true;
  triggers_.abandon();
  for (auto& [capture, foreign] : foreign_graphs_) foreign.triggers.abandon();
  for (const RequestPtr& request : booked_) {
    request->booking.is_broken = true;
    request->hang_up();
  }
}

Ticket Queue::retired() const {
  return stream_->has_stopped() ? stream_->submitted() : stream_->completed();
}

bool Queue::is_idle() const {
  if (stream_->has_stopped()) return true;
  return !has_started_ && retired() == stream_->submitted() && !stream_->has_foreign_graphs();
}

Ticket Queue::last_use(ms_span span) const {
  const std::scoped_lock lock(mutex_);
  Ticket last = 0;
  for (const RequestPtr& request : booked_) {
    if (request->uses(span)) last = std::max(last, request->booking.last_use);
  }
  return last;
}

bool Queue::has_work_for(const Request& request) const {
  const Request::Booking& booking = request.booking;
  return booking.is_started() || booking.foreign_graphs > 0 ||
         stream_->completed() < booking.last_use;
}

void Queue::verify_finally(Request& request) {
  try {
    request.verify();
  } catch (const Error& error) {
    stream_->fail(error);
  }
}

bool Queue::withdraw(Request& request) {
  const std::scoped_lock lock(mutex_);
  Queue* queue = request.booking.queue;
  const bool has_work = queue != nullptr && queue->has_work_for(request);
  if (has_work && queue->stream_->failure() == nullptr) return true;
  if (!std::exchange(request.booking.is_withdrawn, true)) {
    if (queue != nullptr) queue->settle_loops();
    if (queue != nullptr && !has_work) queue->verify_finally(request);
    request.hang_up();
  }
  return (!has_work || queue->stream_->has_left_requests()) && !request.is_being_written();
}

void Queue::close_freed() {
  drop_destroyed_graphs();
  std::erase_if(freed_, [this](Request* request) {
    if (has_work_for(*request) && !stream_->has_stopped()) return false;
    verify_finally(*request);
    const RequestPtr kept = request->shared_from_this();
    unbook(*request);
    request->close();
    return true;
  });
  has_freed_ = !freed_.empty();
}

void Queue::free(Request& request) {
  const std::scoped_lock lock(mutex_);
  request.booking.is_freed = true;
  Queue* queue = request.booking.queue;
  if (queue == nullptr) {
    request.close();
    return;
  }
  queue->freed_.push_back(&request);
  queue->close_freed();
}

bool Queue::close() {
  if (retired() < stream_->submitted()) return false;
  {
    // Requests whose waits have run are released intact, and can move to another queue.
    const std::scoped_lock lock(mutex_);
    own_graph_.reset();
    recording_ = nullptr;
    for (auto& [capture, foreign] : foreign_graphs_) release_requests(foreign);
    close_freed();
    for (const RequestPtr& request : std::vector(booked_.begin(), booked_.end())) {
      if (!request->booking.is_started() && stream_->failure() == nullptr) unbook(*request);
    }
  }
  stream_->close();
  break_requests();
  stream_->await(stream_->submitted() + 1, 500ms);
  if (!stream_->has_stopped()) return false;

  const std::scoped_lock lock(mutex_);
  close_freed();
  while (!booked_.empty()) unbook(*RequestPtr(*booked_.begin()));
  triggers_.close(*stream_);
  for (auto& [capture, foreign] : foreign_graphs_) foreign.triggers.close(*stream_);
  foreign_graphs_.clear();
  return true;
}

}  // namespace ms
