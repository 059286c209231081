#include "core/queue.hpp"

#include <mutex>
#include <utility>

#include "stream/trace/scribe.hpp"

namespace ms {
namespace {

// One lock for all bookings, since requests move between queues and are freed on any thread. It is
// never held while waiting, and a running stream takes it only to fail.
std::mutex enqueue_mutex;
std::uint64_t last_call = 0;
std::atomic<std::uint64_t> last_queue_number{0};

[[noreturn, gnu::cold]] void refuse(const Request& request, std::string_view why) {
  throw Error(MS_ERR_USAGE, request.name(), ": ", why);
}

}  // namespace

Queue::Queue(Duration timeout, ms_vendor vendor, void* stream) : number_(++last_queue_number) {
  const auto on_failure = [this] { break_requests(); };
  stream_ = vendor == MS_HOST ? Stream::on_host(timeout, on_failure)
                              : Stream::on_gpu(vendor, stream, timeout, on_failure);
}

// Every call that enqueues begins with this.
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

// Its replays may come at any time, so the request stays on this queue, and keeps its plan.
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

void Queue::let_go(ForeignGraph& foreign) {
  if (std::exchange(foreign.has_let_go, true)) return;
  for (const auto& [request, starts] : foreign.graph.starts()) --request->booking.foreign_graphs;
}

void Queue::drop_destroyed_graphs() {
  for (auto next = foreign_graphs_.begin(); next != foreign_graphs_.end();) {
    const auto entry = next++;
    ForeignGraph& foreign = entry->second;
    if (!foreign.graph.recording().is_destroyed()) continue;
    let_go(foreign);
    foreign.triggers.close(*stream_);
    foreign_graphs_.erase(entry);
  }
  has_foreign_graphs_ = !foreign_graphs_.empty();
}

void Queue::keep_for_foreign_graph(std::shared_ptr<void> thing) {
  const std::scoped_lock lock(enqueue_mutex);
  find_recording();
  if (foreign_ != nullptr) foreign_->kept.push_back(std::move(thing));
}

bool Queue::is_started(const Request& request) const {
  return recording_ ? recording_->is_started(request) : request.booking.is_started();
}

void Queue::check_usable(Request& request, std::uint64_t call) const {
  Request::Booking& booking = request.booking;
  if (booking.is_freed) refuse(request, "the request has been freed");
  if (request.executable() == nullptr)
    refuse(request, "the request is not matched; call match first");
  if (request.has_no_place()) request.settle_on(stream_->place());
  if (!request.suits(stream_->place())) {
    refuse(request,
           text(request.has_no_place() ? "it has run on " : "its buffers are on ",
                request.place().name(), ", but the queue runs on ", stream_->place().name()));
  }
  if (booking.is_broken && booking.queue != this) {
    refuse(request, "the request was on a queue that failed, and can only be freed");
  }
  if (booking.call == call) refuse(request, "the request is named twice in one call");
  booking.call = call;
}

void Queue::check_startable(Request& request, std::uint64_t call) const {
  check_usable(request, call);
  if (is_started(request))
    refuse(request, "the request is already started; enqueue its wait first");
  if (own_graph_) return;  // the rest is checked when it is replayed
  if (request.booking.lacks_plan) {
    refuse(request, "the request has no counts; call set_counts first");
  }
  Queue* other = request.booking.queue;
  if (other == nullptr || other == this) return;
  other->drop_destroyed_graphs();
  if (request.booking.foreign_graphs > 0) {
    refuse(request, "the request is in a graph that was captured on another queue's stream");
  }
  if (other->stream_->completed() < request.booking.last_use ||
      other->stream_->failure() != nullptr) {
    refuse(request, "the request is in use on another queue; synchronize that queue first");
  }
}

void Queue::submit(Forecast&& forecast) {
  if (foreign_ != nullptr && !forecast.empty()) {
    announces_in_stream_ = true;
    recording_->recording().call_back(foreign_->triggers.announcement(std::exchange(forecast, {})));
  }
  if (recording_ != nullptr) return recording_->add(batch_, std::move(forecast));
  if (!forecast.empty() && announces_in_stream_) {
    stream_->call_back(triggers_.announcement(std::move(forecast)));
  } else if (!forecast.empty() && !is_broken_) {
    triggers_.announce(std::move(forecast));
  }
  stream_->submit(batch_);
}

// Call before submitting the batch of so many commands that uses the request.
void Queue::book(Request& request, std::size_t commands) {
  Request::Booking& booking = request.booking;
  if (booking.queue != this) {
    booked_.insert(request.shared_from_this());
    if (booking.queue != nullptr) booking.queue->unbook(request);
    booking.queue = this;
    if (request.needs_verifying()) needs_verifying_ = true;
    if (is_broken_) {
      booking.is_broken = true;
      request.hang_up();
    }
  }
  booking.last_use = stream_->submitted() + commands;
}

void Queue::unbook(Request& request) {
  if (request.booking.is_started()) unstart(request);
  if (const Executable* executable = request.executable()) stream_->release(*executable);
  recycle_revisions(request, stream_->submitted());
  request.booking.queue = nullptr;
  booked_.erase(request.shared_from_this());
}

void Queue::unstart(Request& request) {
  const std::size_t index = request.booking.started_index;
  started_[index] = started_.back();
  started_[index]->booking.started_index = index;
  started_.pop_back();
  has_started_.store(!started_.empty(), std::memory_order_relaxed);
  request.booking.started_index = Request::Booking::kNotStarted;
}

void Queue::replan(Request& request, const ms_flat& flat) {
  Rounds rounds = request.lower(flat);
  const std::scoped_lock lock(enqueue_mutex);
  Request::Booking& booking = request.booking;
  if (booking.has_final_plan) {
    refuse(request,
           "its counts are fixed, as it was captured in somebody else's graph; use queue.record(), "
           "whose replays take new counts");
  }
  if (booking.queue != nullptr) recycle_revisions(request, booking.queue->retired());
  Revision* unused = std::exchange(booking.revision, request.revise(std::move(rounds)));
  if (unused != nullptr) request.executable()->recycle(unused);
  booking.lacks_plan = false;
}

std::uint64_t Queue::starts(const Request& request) {
  const std::scoped_lock lock(enqueue_mutex);
  return request.booking.starts;
}

void Queue::install_revision(Request& request) {
  Revision* revision = std::exchange(request.booking.revision, nullptr);
  book(request, 1);
  request.note_install();
  const Command command = Command::install(request.executable(), revision);
  stream_->submit({&command, 1});
  request.booking.installed.emplace_back(stream_->submitted(), revision);
}

void Queue::recycle_revisions(Request& request, Ticket retired) {
  auto& installed = request.booking.installed;
  for (; !installed.empty() && installed.front().first <= retired; installed.pop_front()) {
    request.executable()->recycle(installed.front().second);
  }
}

bool Queue::start(Requests requests, bool waits) {
  {
    const std::scoped_lock lock(enqueue_mutex);
    find_recording();
    const std::uint64_t call = ++last_call;
    batch_.clear();
    bool needs_arming = false;
    std::size_t revised = 0;
    for (Request* request : requests) {
      check_startable(*request, call);
      batch_.push_back(Command::start(request->executable()));
      needs_arming |= !request->armings().empty();
      revised += request->booking.revision != nullptr && recording_ == nullptr ? 1 : 0;
    }
    Forecast forecast;
    Triggers& triggers = foreign_ != nullptr ? foreign_->triggers : triggers_;
    if (needs_arming) triggers.plan(stream_->place(), requests, batch_, forecast);
    for (Request* request : waits ? requests : Requests()) {
      batch_.push_back(Command::wait(request->executable()));
    }
    if (!has_room(revised)) return false;
    if (recording_ != nullptr) {
      record_starts(requests, waits, std::move(forecast));
      return true;
    }
    for (Request* request : revised > 0 ? requests : Requests()) {
      if (request->booking.revision != nullptr) install_revision(*request);
    }
    for (Request* request : requests) {
      book(*request, batch_.size());
      ++request->booking.starts;
      if (waits) continue;
      request->booking.started_index = started_.size();
      started_.push_back(request);
      has_started_.store(true, std::memory_order_relaxed);
    }
    submit(std::move(forecast));
  }
  stream_->nudge();
  return true;
}

void Queue::record_starts(Requests requests, bool waits, Forecast&& forecast) {
  for (Request* request : foreign_ != nullptr ? requests : Requests()) {
    add_to_foreign_graph(*request);
  }
  submit(std::move(forecast));
  for (Request* request : requests) {
    const bool is_new = !recording_->starts().contains(request->shared_from_this());
    if (foreign_ != nullptr && is_new) ++request->booking.foreign_graphs;
    recording_->note_start(*request);
    if (waits) recording_->note_wait(*request);
  }
}

bool Queue::wait(Requests requests) {
  const std::scoped_lock lock(enqueue_mutex);
  find_recording();
  const std::uint64_t call = ++last_call;
  for (Request* request : requests) {
    check_usable(*request, call);
    if (!is_started(*request)) {
      refuse(*request, recording_ ? "a graph can wait only for a start that it has recorded"
                                  : "the request has no start to wait for");
    }
    if (!recording_ && request->booking.queue != this) {
      refuse(*request, "the request was started on another queue; wait for it there");
    }
  }
  return wait_locked(requests);
}

bool Queue::wait_all(bool senders_only) {
  const std::scoped_lock lock(enqueue_mutex);
  find_recording();
  awaited_ = recording_ ? recording_->started() : started_;
  if (senders_only) std::erase_if(awaited_, [](Request* request) { return !request->sends(); });
  return wait_locked(awaited_);
}

bool Queue::wait_locked(Requests requests) {
  batch_.clear();
  for (Request* request : requests) batch_.push_back(Command::wait(request->executable()));
  if (!has_room()) return false;
  if (recording_ != nullptr) {
    submit();
    for (Request* request : requests) recording_->note_wait(*request);
    return true;
  }
  for (Request* request : requests) {
    book(*request, batch_.size());
    unstart(*request);
  }
  submit();
  return true;
}

bool Queue::replay(const Graph& graph, std::uint64_t& times) {
  do {
    const std::scoped_lock lock(enqueue_mutex);
    refuse_foreign_capture("one of our graphs");
    if (graph.queue_number() != number_) {
      throw Error(MS_ERR_USAGE, "a graph can be replayed only on the queue that recorded it");
    }
    const std::uint64_t call = ++last_call;
    std::size_t revised = 0;
    for (const auto& [request, starts] : graph.starts()) {
      check_startable(*request, call);
      revised += request->booking.revision != nullptr ? 1 : 0;
    }
    const bool takes_all = recording_ || stream_->failure() != nullptr;
    const std::uint64_t taken = takes_all ? times : std::min(times, stream_->most_replays());
    batch_.assign(1, Command::replay(&graph.recording(), taken));
    if (!has_room(revised)) return false;
    if (!recording_) {
      for (const auto& [request, starts] : graph.starts()) {
        if (request->booking.revision != nullptr) install_revision(*request);
      }
      for (const auto& [request, starts] : graph.starts()) {
        book(*request, batch_.size());
        request->booking.starts += taken * starts;
      }
    }
    submit(graph.forecast(taken));
    if (recording_) recording_->note_replay(graph, taken);
    times -= taken;
  } while (times > 0);
  return true;
}

bool Queue::submit_one(const Command& command) {
  const std::scoped_lock lock(enqueue_mutex);
  if (command.op == Command::Op::kKernel) {
    find_recording();
  } else {
    refuse_foreign_capture("an event");
    if (own_graph_) throw Error(MS_ERR_USAGE, "an event cannot be part of a graph");
  }
  batch_.assign(1, command);
  if (!has_room()) return false;
  submit();
  return true;
}

bool Queue::follow(const Queue& other, Ticket ticket) {
  return submit_one(Command::follow(other.stream_.get(), ticket));
}

bool Queue::call(ms_kernel kernel, void* context, const char* name) {
  trace::Recorder* recorder = trace::Recorder::get();
  const bool is_named = recorder != nullptr && name != nullptr;
  return submit_one(Command::call(kernel, context, is_named ? recorder->name(name) : 0));
}

bool Queue::mark_event() { return submit_one(Command::event()); }

bool Queue::has_room_for_one() {
  const std::scoped_lock lock(enqueue_mutex);
  find_recording();
  return recording_ != nullptr || stream_->has_room(1);
}

void Queue::begin_graph(bool by_caller) {
  const std::scoped_lock lock(enqueue_mutex);
  if (own_graph_) throw Error(MS_ERR_USAGE, "the queue is already recording a graph");
  refuse_foreign_capture("a recording");
  own_graph_ = std::make_unique<Graph>(number_, stream_->record(by_caller));
  recording_ = own_graph_.get();
}

std::unique_ptr<Graph> Queue::end_graph() {
  const std::scoped_lock lock(enqueue_mutex);
  std::unique_ptr<Graph> graph = std::move(own_graph_);
  recording_ = nullptr;
  if (!graph) throw Error(MS_ERR_USAGE, "the queue is not recording a graph");
  if (!graph->started().empty()) {
    refuse(*graph->started().front(), "a graph must wait for every request that it starts");
  }
  graph->recording().finish();
  return graph;
}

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

bool Queue::conclude(bool is_reached, const Error* failure) {
  if (is_reached && needs_verifying_) verify();
  if (failure != nullptr) break_requests();  // before the user can know
  if (has_freed_ || has_foreign_graphs_) {
    const std::scoped_lock lock(enqueue_mutex);
    close_freed();
  }
  if (failure == nullptr) return is_reached;
  trace::Scribe::get().note_failure(failure->what());  // the caller may end the job at once
  throw Error(*failure);
}

void Queue::verify() {
  try {
    const std::scoped_lock lock(enqueue_mutex);
    for (const RequestPtr& request : booked_) request->verify();
  } catch (const Error& error) {
    stream_->fail(error);
    break_requests();
    throw;
  }
}

void Queue::abort() {
  stream_->fail(Error(MS_ERR_USAGE, "the queue was aborted"));
  break_requests();  // now, as a running kernel may keep the stream from stopping for a while
  stream_->await(stream_->submitted() + 1, 500ms);
}

void Queue::break_requests() {
  const std::scoped_lock lock(enqueue_mutex);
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

void Queue::close_freed() {
  drop_destroyed_graphs();
  std::erase_if(freed_, [this](Request* request) {
    const Request::Booking& booking = request->booking;
    const bool is_in_use = booking.is_started() || booking.foreign_graphs > 0 ||
                           stream_->completed() < booking.last_use;
    if (is_in_use && !stream_->has_stopped()) return false;
    try {
      request->verify();  // its last chance
    } catch (const Error& error) {
      stream_->fail(error);
    }
    const RequestPtr kept = request->shared_from_this();
    unbook(*request);
    request->close();
    return true;
  });
  has_freed_ = !freed_.empty();
}

void Queue::free(Request& request) {
  const std::scoped_lock lock(enqueue_mutex);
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
    // Requests that have had their waits leave unharmed, and can go on to another queue.
    const std::scoped_lock lock(enqueue_mutex);
    own_graph_.reset();
    recording_ = nullptr;
    for (auto& [capture, foreign] : foreign_graphs_) let_go(foreign);
    close_freed();
    for (const RequestPtr& request : std::vector(booked_.begin(), booked_.end())) {
      if (!request->booking.is_started() && stream_->failure() == nullptr) unbook(*request);
    }
  }
  stream_->close();
  break_requests();
  stream_->await(stream_->submitted() + 1, 500ms);
  if (!stream_->has_stopped()) return false;

  const std::scoped_lock lock(enqueue_mutex);
  close_freed();
  while (!booked_.empty()) unbook(*RequestPtr(*booked_.begin()));
  triggers_.close(*stream_);
  for (auto& [capture, foreign] : foreign_graphs_) foreign.triggers.close(*stream_);
  foreign_graphs_.clear();
  return true;
}

}  // namespace ms
