// The object behind an MPI_Queue. It wraps the core's queue, and blocks where the core would not.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "context.hpp"
#include "mpistream/mpi_queue.h"
#include "table.hpp"

namespace ms::c {

// An object that enqueued work refers to, and that must outlive that work.
using Kept = std::shared_ptr<const void>;

struct Graph : NonCopyable {
  ~Graph() { ms_graph_free(core); }

  ms_graph* core = nullptr;
  std::vector<Kept> kept;
};

class Queue : NonCopyable {
 public:
  Queue(ms_vendor vendor, void* stream);
  ~Queue();

  // Returns the place of the newest queue, which is where a request with no data is matched.
  static std::optional<ms_place> newest_place();
  void make_newest() const;

  // A queue's errors go to the communicator of the last request that was started on it.
  void serve(const std::shared_ptr<Context>& context);
  [[nodiscard]] MPI_Comm errors_to();

  void start(std::span<ms_request* const> requests, bool waits);
  void wait(std::span<ms_request* const> requests);
  void wait_started();
  void call(MPIX_Host_function* function, void* argument);

  void begin_graph();
  std::shared_ptr<Graph> end_graph();
  void replay(const std::shared_ptr<Graph>& graph, std::uint64_t times);

  void fence();
  // Whether a fence has completed every request, and none has been started here since.
  [[nodiscard]] bool is_fenced() const { return is_fenced_; }

  // Enqueues a wait for each started send that has none, since a peer may be counting on it.
  void finish_sends();
  // Fences the queue, and ends the stream even if the fence throws. It is safe to repeat.
  void close();

 private:
  template <class Enqueue>
  void enqueue(Enqueue attempt);
  void check_usable();
  void keep(Kept thing);
  void release_finished();
  void discard_recording();
  void end_stream();
  [[noreturn]] void fail(ms_status status);

  const double timeout_;
  ms_queue* core_ = nullptr;
  std::atomic<bool> is_usable_{true};
  std::atomic<bool> is_recording_{false};
  std::atomic<bool> is_fenced_{true};
  std::atomic<bool> keeps_any_{false};
  std::atomic<const Context*> served_{nullptr};
  bool has_ended_ = false;

  std::mutex mutex_;
  std::shared_ptr<Context> context_;
  std::optional<Error> refusal_;
  std::shared_ptr<Graph> recording_;
  std::deque<std::pair<std::uint64_t, Kept>> kept_;  // with their tickets, oldest first
};

using Queues = Table<MPI_Queue, Queue>;

}  // namespace ms::c
