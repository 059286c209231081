#include "queue.hpp"

#include "memory.hpp"
#include "world.hpp"

namespace ms::c {
namespace {

// A blocked call lets MPI make progress this often: a peer may be waiting for one of the program's
// own messages before it does its part.
constexpr double kSliceSeconds = 0.005;

constexpr ms_place kNoPlace{MS_HOST, -1};
std::atomic<ms_place> newest{kNoPlace};

struct HostCall {
  static int run(void* context, ms_fault* fault) noexcept {
    auto& call = *static_cast<HostCall*>(context);
    try {
      const int result = call.function(call.argument);
      if (result == 0) return 0;
      call.failure = text("a host function returned ", result);
    } catch (const std::exception& error) {
      call.failure = text("a host function threw an exception: ", error.what());
    } catch (...) {
      call.failure = "a host function threw an exception";
    }
    fault->detail = &call;
    return 1;
  }

  MPIX_Host_function* function;
  void* argument;
  std::string failure;
};

}  // namespace

Queue::Queue(ms_vendor vendor, void* stream) : timeout_(timeout()) {
  check(ms_queue_create(timeout_, vendor, stream, &core_));
}

Queue::~Queue() {
  if (has_ended_ || ms_queue_close(core_) == MS_OK) ms_queue_destroy(core_);
}

std::optional<ms_place> Queue::newest_place() {
  const ms_place place = newest;
  return place.device != kNoPlace.device ? std::optional(place) : std::nullopt;
}

void Queue::make_newest() const { newest = ms_queue_place(core_); }

void Queue::serve(const std::shared_ptr<Context>& context) {
  if (served_.load(std::memory_order_relaxed) == context.get()) return;
  const std::scoped_lock lock(mutex_);
  context_ = context;
  served_ = context.get();
}

MPI_Comm Queue::errors_to() {
  const std::scoped_lock lock(mutex_);
  return context_ ? context_->errors_to.load() : MPI_COMM_WORLD;
}

void Queue::check_usable() {
  if (is_usable_) return;
  const std::scoped_lock lock(mutex_);
  throw refusal_.value_or(Error(MPI_ERR_ARG, "the queue was closed by MPI_Finalize"));
}

// Repeats a call of the core for as long as the backlog is full.
template <class Enqueue>
void Queue::enqueue(Enqueue attempt) {
  check_usable();
  if (check(attempt(), MPI_ERR_REQUEST)) return;
  ms_wait wait{.timeout = timeout_};
  do {
    if (ms_wait_has_time(&wait) == 0) {
      throw Error(MPI_ERR_OTHER, "the queue's backlog stayed full for ", timeout_,
                  " s (MPISTREAM_TIMEOUT): ", ms_queue_describe(core_));
    }
    ms_queue_await_room(core_, kSliceSeconds);
    world::poll();
  } while (!check(attempt(), MPI_ERR_REQUEST));
}

void Queue::start(std::span<ms_request* const> requests, bool waits) {
  const auto call = waits ? ms_enqueue : ms_enqueue_start;
  enqueue([&] { return call(core_, requests.data(), requests.size()); });
  if (!is_recording_) is_fenced_.store(false, std::memory_order_relaxed);
}

void Queue::wait(std::span<ms_request* const> requests) {
  enqueue([&] { return ms_enqueue_wait(core_, requests.data(), requests.size()); });
}

void Queue::wait_started() {
  enqueue([&] { return ms_enqueue_wait_all(core_); });
}

void Queue::call(MPIX_Host_function* function, void* argument) {
  if (ms_queue_place(core_).vendor != MS_HOST) {
    throw Error(MPI_ERR_ARG,
                "it needs a host queue; on a GPU use cudaLaunchHostFunc or hipLaunchHostFunc");
  }
  const auto call = std::make_shared<HostCall>(HostCall{function, argument, {}});
  enqueue([&] {
    return ms_enqueue_kernel(core_, HostCall::run, call.get(), "host function", nullptr);
  });
  keep(call);
}

void Queue::begin_graph() {
  check_usable();
  auto graph = std::make_shared<Graph>();
  check(ms_queue_begin_graph(core_, 0));
  const std::scoped_lock lock(mutex_);
  recording_ = std::move(graph);
  is_recording_ = true;
}

std::shared_ptr<Graph> Queue::end_graph() {
  const std::scoped_lock lock(mutex_);
  if (!recording_) throw Error(MPI_ERR_ARG, "the queue is not recording a graph");
  std::shared_ptr<Graph> graph = std::move(recording_);
  is_recording_ = false;
  check(ms_queue_end_graph(core_, &graph->core), MPI_ERR_REQUEST);
  return graph;
}

// A GPU needs a launch for each replay, so a long run is enqueued in parts as the backlog drains.
void Queue::replay(const std::shared_ptr<Graph>& graph, std::uint64_t times) {
  do {
    enqueue([&] {
      const std::uint64_t before = times;
      const ms_status status = ms_enqueue_graph(core_, graph->core, &times, 0);
      return times < before ? MS_OK : status;
    });
    keep(graph);
    if (!is_recording_) is_fenced_ = false;
  } while (times > 0);
}

void Queue::keep(Kept thing) {
  release_finished();
  const std::scoped_lock lock(mutex_);
  if (recording_) {
    recording_->kept.push_back(std::move(thing));
  } else {
    kept_.emplace_back(ms_queue_ticket(core_), std::move(thing));
    keeps_any_ = true;
  }
}

void Queue::release_finished() {
  if (!keeps_any_) return;
  const std::scoped_lock lock(mutex_);
  const std::uint64_t retired = ms_queue_retired(core_);
  if (ms_queue_has_failed(core_) != 0) return;  // fail() needs the HostCall's message
  while (!kept_.empty() && kept_.front().first <= retired) kept_.pop_front();
  keeps_any_ = !kept_.empty();
}

// A fence needs no time-out, because a stuck wait fails the queue.
void Queue::fence() {
  check(ms_rank_check());
  check_usable();
  if (is_recording_) throw Error(MPI_ERR_ARG, "a fence cannot be part of a graph");
  ms_status status = MS_PENDING;
  while ((status = ms_queue_synchronize(core_, kSliceSeconds)) == MS_PENDING) world::poll();
  if (status != MS_OK) fail(status);
  is_fenced_.store(ms_queue_is_idle(core_) != 0, std::memory_order_relaxed);
  release_finished();
  if (ms_has_leases() != 0) collect_leases();
}

void Queue::fail(ms_status status) {
  Error error = core_error(status);
  if (ms_queue_has_failed(core_) == 0 || ms_in_kernel() != 0) throw Error(error);
  if (status == MS_ERR_KERNEL) {
    error = Error(MPI_ERR_OTHER, static_cast<HostCall*>(ms_queue_fault(core_).detail)->failure);
  }
  const std::scoped_lock lock(mutex_);
  refusal_.emplace(error.mpi_class(),
                   "the queue has failed, and can only be freed: ", error.what());
  is_usable_ = false;
  throw Error(error);
}

void Queue::discard_recording() {
  try {
    if (is_recording_) end_graph();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it will never run
  }
}

void Queue::finish_sends() {
  discard_recording();
  if (is_usable_) enqueue([&] { return ms_enqueue_wait_senders(core_); });
}

void Queue::close() {
  discard_recording();
  try {
    if (is_usable_) fence();
  } catch (const Error&) {
    end_stream();
    throw;
  }
  end_stream();
}

void Queue::end_stream() {
  is_usable_ = false;
  is_fenced_ = true;
  if (has_ended_) return;
  has_ended_ = poll_until(timeout_, [&] { return check(ms_queue_close(core_)); });
  if (!has_ended_) throw Error(MPI_ERR_OTHER, "the failed queue's stream has not stopped");
  kept_.clear();
  collect_leases();
}

}  // namespace ms::c
