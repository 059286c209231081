// The C API's entry points for queues and graphs.
#include <utility>

#include "queue.hpp"
#include "request.hpp"

namespace ms::c {
namespace {

using Graphs = Table<MPIX_Graph, Graph>;

// Handles are numbers that are never used twice, so a stale copy of one is always caught.
template <class Handle>
Handle new_handle() {
  static std::atomic<std::uintptr_t> last{0};
  return reinterpret_cast<Handle>(++last);
}

// A thread's cache of handles, and its scratch arrays. A step names the same few handles again and
// again, and a lock or an allocation for each would slow it measurably.
struct Workspace {
  Recent<MPI_Queue, Queue, 1> queues;
  Recent<MPI_Request, Request, 64> known;
  std::vector<Request*> requests;  // the current call's requests; null for MPI_REQUEST_NULL
  std::vector<ms_request*> matched;
  const Request* culprit = nullptr;  // its communicator gets the call's error

  void find_matched(std::span<const MPI_Request> handles) {
    requests.clear();
    matched.clear();
    for (MPI_Request handle : handles) {
      Request* request = handle == MPI_REQUEST_NULL ? nullptr : known.find(handle);
      requests.push_back(request);
      if (handle == MPI_REQUEST_NULL) continue;
      if (request == nullptr) refuse_unknown_request(requests.size() - 1);
      culprit = request;
      if (matched.emplace_back(request->matched()) == nullptr) refuse_unmatched(*request);
    }
  }

  [[noreturn, gnu::cold]] static void refuse_unmatched(const Request& request) {
    throw Error(MPI_ERR_REQUEST, request.name(),
                ": the request is not matched; call MPI_Match first");
  }
};

// If this were inlined, each use of the workspace would look up thread-local storage again.
[[gnu::noinline]] Workspace& own_workspace() {
  thread_local Workspace workspace;
  return workspace;
}

template <class Body>
int on_queue(const char* call, const MPI_Queue* handle, Body body) noexcept {
  Queue* queue = nullptr;
  Workspace& workspace = own_workspace();
  workspace.culprit = nullptr;
  try {
    queue = workspace.queues.find(required(handle, "the queue argument"));
    if (!queue) throw Error(MPI_ERR_ARG, "the queue is MPI_QUEUE_NULL, or has been freed");
    body(*queue, workspace);
    return MPI_SUCCESS;
  } catch (...) {
    if (workspace.culprit != nullptr) return report(workspace.culprit->errors_to(), call);
    return report(queue ? queue->errors_to() : MPI_COMM_WORLD, call);
  }
}

int enqueue_starts(const char* call, const MPI_Queue* handle, int count, MPI_Request* requests,
                   bool waits) {
  return on_queue(call, handle, [&](Queue& queue, Workspace& batch) {
    batch.find_matched(handles(count, requests));
    if (batch.matched.empty()) return;
    queue.start(batch.matched, waits);
    queue.serve(batch.culprit->context());
    for (Request* request : batch.requests) {
      if (request != nullptr) request->queue.store(*handle, std::memory_order_relaxed);
    }
  });
}

int enqueue_waits(const char* call, const MPI_Queue* handle, int count, MPI_Request* requests,
                  MPI_Status* statuses) {
  return on_queue(call, handle, [&](Queue& queue, Workspace& batch) {
    batch.find_matched(handles(count, requests));
    if (!batch.matched.empty()) queue.wait(batch.matched);
    if (statuses == nullptr) return;
    for (const Request* request : batch.requests) {
      *statuses++ = request != nullptr ? request->status() : make_status();
    }
  });
}

}  // namespace

extern "C" {

int MPI_Queue_init(MPI_Queue* queue, int type, void* stream) {
  return guard(MPI_COMM_WORLD, __func__, [&] {
    required(queue, "the queue argument") = MPI_QUEUE_NULL;
    const ms_vendor vendor = vendor_of(type);
    void* handle =
        vendor == MS_HOST ? nullptr : required(static_cast<void**>(stream), "the stream argument");
    auto made = std::make_shared<Queue>(vendor, handle);
    made->make_newest();
    *queue = new_handle<MPI_Queue>();
    Queues::get().put(*queue, std::move(made));
  });
}

int MPI_Queue_fence(MPI_Queue* queue) {
  return on_queue(__func__, queue, [](auto& own, auto&) { own.fence(); });
}

int MPI_Queue_free(MPI_Queue* queue) {
  std::shared_ptr<Queue> kept;  // keeps the queue alive until its error has been reported
  return on_queue(__func__, queue, [&](Queue& own, auto&) {
    if (ms_in_kernel() != 0) throw Error(MPI_ERR_OTHER, "a host function may not call mpistream");
    kept = Queues::get().take(std::exchange(*queue, MPI_QUEUE_NULL));
    own.close();
  });
}

int MPI_Enqueue_start(MPI_Queue* queue, MPI_Request* request) {
  return enqueue_starts(__func__, queue, 1, request, false);
}

int MPI_Enqueue_startall(MPI_Queue* queue, int count, MPI_Request requests[]) {
  return enqueue_starts(__func__, queue, count, requests, false);
}

int MPIX_Enqueue(MPI_Queue* queue, int count, MPI_Request requests[]) {
  return enqueue_starts(__func__, queue, count, requests, true);
}

int MPI_Enqueue_wait(MPI_Queue* queue, MPI_Request* request, MPI_Status* status) {
  if (status == MPI_STATUS_IGNORE) status = nullptr;
  return enqueue_waits(__func__, queue, 1, request, status);
}

int MPI_Enqueue_waitall(MPI_Queue* queue, int count, MPI_Request requests[], MPI_Status* statuses) {
  if (statuses == MPI_STATUSES_IGNORE) statuses = nullptr;
  return enqueue_waits(__func__, queue, count, requests, statuses);
}

int MPIX_Enqueue_wait_started(MPI_Queue* queue) {
  return on_queue(__func__, queue, [](auto& own, auto&) { own.wait_started(); });
}

int MPIX_Enqueue_host_function(MPI_Queue* queue, MPIX_Host_function* function, void* argument) {
  return on_queue(__func__, queue, [&](auto& own, auto&) {
    own.call(required(function, "the function"), argument);
  });
}

int MPIX_Graph_begin(MPI_Queue* queue) {
  return on_queue(__func__, queue, [](auto& own, auto&) { own.begin_graph(); });
}

int MPIX_Graph_end(MPI_Queue* queue, MPIX_Graph* graph) {
  return on_queue(__func__, queue, [&](Queue& own, auto&) {
    required(graph, "the graph argument") = MPIX_GRAPH_NULL;
    auto recorded = own.end_graph();
    *graph = new_handle<MPIX_Graph>();
    Graphs::get().put(*graph, std::move(recorded));
  });
}

int MPIX_Enqueue_graph(MPI_Queue* queue, MPIX_Graph graph, MPI_Count times) {
  return on_queue(__func__, queue, [&](Queue& own, auto&) {
    const auto recorded = Graphs::get().find(graph);
    if (!recorded) throw Error(MPI_ERR_ARG, "the graph is MPIX_GRAPH_NULL, or has been freed");
    if (times < 0) throw Error(MPI_ERR_COUNT, "a graph cannot be replayed ", times, " times");
    own.replay(recorded, times);
  });
}

int MPIX_Graph_free(MPIX_Graph* graph) {
  return guard(MPI_COMM_WORLD, __func__, [&] {
    if (!Graphs::get().take(required(graph, "the graph argument"))) {
      throw Error(MPI_ERR_ARG, "the graph is MPIX_GRAPH_NULL, or has been freed");
    }
    *graph = MPIX_GRAPH_NULL;
  });
}

}  // extern "C"
}  // namespace ms::c
