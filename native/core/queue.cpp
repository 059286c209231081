#include "core/queue.hpp"

#include "trace/recorder.hpp"

namespace ms {
namespace {

std::uint64_t last_call = 0;
std::atomic<std::uint64_t> last_queue_number{0};

[[noreturn, gnu::cold]] void refuse(const Request& request, std::string_view why) {
  throw Error(MS_ERR_USAGE, request.name(), ": ", why);
}

}  // namespace

Queue::Queue(Duration timeout, ms_vendor vendor, void* stream) : number_(++last_queue_number) {
  const auto on_failure = [this] { break_requests(); };
  stream_ = vendor == MS_HOST
                ? Stream::on_host(timeout, on_failure, [this] { return find_fault(); })
                : Stream::on_gpu(vendor, stream, timeout, on_failure);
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
  if (own_graph_) return;  // the rest is checked when the graph is replayed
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

void Queue::submit(ArmingPlan&& arming_plan) {
  if (foreign_ != nullptr && !arming_plan.empty()) {
    announces_in_stream_ = true;
    recording_->recording().call_back(
        foreign_->triggers.announcement(std::exchange(arming_plan, {})));
  }
  if (recording_ != nullptr) return recording_->add(batch_, std::move(arming_plan));
  if (!arming_plan.empty() && announces_in_stream_) {
    stream_->call_back(triggers_.announcement(std::move(arming_plan)));
  } else if (!arming_plan.empty() && !is_broken_) {
    triggers_.announce(std::move(arming_plan));
  }
  stream_->submit(batch_);
}

// Ties the request to this queue. Call it before submitting the `commands` that use the request.
void Queue::book(Request& request, std::size_t commands) {
  Request::Booking& booking = request.booking;
  if (booking.queue != this) {
    booked_.insert(request.shared_from_this());
    if (booking.queue != nullptr) booking.queue->unbook(request);
    booking.queue = this;
    if (Partitions* parts = request.partitions())
      parts->attach(stream_.get(), request.executable());
    if (request.needs_verifying()) needs_verifying_ = true;
    if (is_broken_) {
      booking.is_broken = true;
      request.hang_up();
    }
  }
  booking.last_use = stream_->submitted() + commands;
}

void Queue::unbook(Request& request) {
  settle_loops();
  if (request.booking.is_started()) unstart(request);
  if (const Executable* executable = request.executable()) stream_->release(*executable);
  recycle_revisions(request, stream_->submitted());
  if (Partitions* parts = request.partitions()) parts->attach(nullptr, request.executable());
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

void Queue::replan(Request& request, const ms_schedule& schedule) {
  Rounds rounds = request.lower(schedule);
  const std::scoped_lock lock(mutex_);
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
  const std::scoped_lock lock(mutex_);
  if (request.booking.queue != nullptr) request.booking.queue->settle_loops();
  return request.booking.all_starts();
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

// Partitioned sends come first. Otherwise two ranks that had each left a part unmarked would wait
// for their receives, and never find the cause.
void Queue::add_waits(Requests requests) {
  auto front = std::ssize(batch_);
  for (Request* request : requests) {
    const Command wait = Command::wait(request->executable());
    if (request->is_partitioned() && request->sends()) [[unlikely]] {
      batch_.insert(batch_.begin() + front++, wait);
    } else {
      batch_.push_back(wait);
    }
  }
}

bool Queue::start(Requests requests, bool waits) {
  {
    const std::scoped_lock lock(mutex_);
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
    ArmingPlan arming_plan;
    Triggers& triggers = foreign_ != nullptr ? foreign_->triggers : triggers_;
    if (needs_arming) triggers.plan(stream_->place(), requests, batch_, arming_plan);
    if (waits) add_waits(requests);
    if (!has_room(revised)) return false;
    if (recording_ != nullptr) {
      record_starts(requests, waits, std::move(arming_plan));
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
    submit(std::move(arming_plan));
  }
  stream_->nudge();
  return true;
}

void Queue::record_starts(Requests requests, bool waits, ArmingPlan&& arming_plan) {
  for (Request* request : foreign_ != nullptr ? requests : Requests()) {
    add_to_foreign_graph(*request);
  }
  submit(std::move(arming_plan));
  for (Request* request : requests) {
    const bool is_new = !recording_->starts().contains(request->shared_from_this());
    if (foreign_ != nullptr && is_new) ++request->booking.foreign_graphs;
    recording_->note_start(*request);
    if (waits) recording_->note_wait(*request);
  }
}

bool Queue::wait(Requests requests) {
  const std::scoped_lock lock(mutex_);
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
  const std::scoped_lock lock(mutex_);
  find_recording();
  awaited_ = recording_ ? recording_->started() : started_;
  if (senders_only) std::erase_if(awaited_, [](Request* request) { return !request->sends(); });
  return wait_locked(awaited_);
}

bool Queue::wait_locked(Requests requests) {
  batch_.clear();
  add_waits(requests);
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

bool Queue::submit_replays(const Graph& graph, std::uint64_t times,
                           const std::shared_ptr<Loop>& loop) {
  refuse_foreign_capture("one of our graphs");
  if (graph.queue_number() != number_) {
    throw Error(MS_ERR_USAGE, "a graph can be replayed only on the queue that recorded it");
  }
  if (recording_ && loop) throw Error(MS_ERR_USAGE, "a loop cannot be part of a graph");
  if (recording_) graph.check_nesting();
  const std::uint64_t call = ++last_call;
  std::size_t revised = 0;
  for (const auto& [request, starts] : graph.starts()) {
    check_startable(*request, call);
    revised += request->booking.revision != nullptr ? 1 : 0;
  }
  batch_.assign(1, Command::replay(&graph.recording(), times, loop.get()));
  if (!has_room(revised)) return false;
  if (!recording_) {
    for (const auto& [request, starts] : graph.starts()) {
      if (request->booking.revision != nullptr) install_revision(*request);
    }
    for (const auto& [request, starts] : graph.starts()) {
      book(*request, batch_.size());
      if (!loop) request->booking.starts += times * starts;
    }
  }
  if (loop) loops_.add(loop, graph, times);
  submit(graph.arming_plan(times, loop));
  if (recording_) recording_->note_replay(graph, times);
  return true;
}

bool Queue::replay(const Graph& graph, std::uint64_t& times) {
  do {
    const std::scoped_lock lock(mutex_);
    const bool takes_all = own_graph_ || stream_->failure() != nullptr;
    const std::uint64_t taken = takes_all ? times : std::min(times, stream_->most_replays());
    if (!submit_replays(graph, taken, nullptr)) return false;
    times -= taken;
  } while (times > 0);
  return true;
}

bool Queue::loop(const Graph& graph, std::uint64_t times, Loop::Flag flag) {
  if (has_loops_.exchange(true)) review_loops();
  const std::scoped_lock lock(mutex_);
  return submit_replays(graph, times, std::make_shared<Loop>(flag));
}

bool Queue::submit_one(const Command& command) {
  const std::scoped_lock lock(mutex_);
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

bool Queue::call(ms_kernel kernel, void* context, const char* name, int* time) {
  trace::Recorder* recorder = trace::Recorder::get();
  const bool is_named = recorder != nullptr && name != nullptr;
  return submit_one(Command::call(kernel, context, is_named ? recorder->name(name) : 0, time));
}

bool Queue::mark_event() { return submit_one(Command::event()); }

bool Queue::has_room_for_one() {
  const std::scoped_lock lock(mutex_);
  find_recording();
  return recording_ != nullptr || stream_->has_room(1);
}

void Queue::begin_graph(bool by_caller) {
  const std::scoped_lock lock(mutex_);
  if (own_graph_) throw Error(MS_ERR_USAGE, "the queue is already recording a graph");
  refuse_foreign_capture("a recording");
  own_graph_ = std::make_unique<Graph>(number_, stream_->record(by_caller));
  recording_ = own_graph_.get();
}

std::unique_ptr<Graph> Queue::end_graph() {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Graph> graph = std::move(own_graph_);
  recording_ = nullptr;
  if (!graph) throw Error(MS_ERR_USAGE, "the queue is not recording a graph");
  if (!graph->started().empty()) {
    refuse(*graph->started().front(), "a graph must wait for every request that it starts");
  }
  graph->recording().finish();
  return graph;
}

}  // namespace ms
