// The C interface of memory, requests, queues and graphs.
#include <array>

#include "base/rank_process.hpp"
#include "base/shared_heap.hpp"
#include "core/lease.hpp"
#include "core/queue.hpp"
#include "runtime/guard.hpp"
#include "runtime/matching.hpp"
#include "runtime/router.hpp"

struct ms_queue : ms::Queue {
  using Queue::Queue;
};
struct ms_graph {
  std::unique_ptr<ms::Graph> graph;
};

namespace {

using ms::guard;
using ms::keep;
using ms::last_text;
using ms::outside_kernels;

ms_status enqueue(bool (ms::Queue::*method)(ms::Queue::Requests), ms_queue* queue,
                  ms_request* const* handles, size_t count) {
  return outside_kernels([&] {
    ms::rank_process::refuse_in_child();
    std::array<ms::Request*, 16> few;  // the usual call allocates nothing
    std::vector<ms::Request*> many(count > few.size() ? count : 0);
    const std::span requests(many.empty() ? few.data() : many.data(), count);
    for (size_t index = 0; index < count; ++index) requests[index] = handles[index]->request.get();
    return (queue->*method)(requests);
  });
}

}  // namespace

extern "C" {

const char* ms_last_error(void) { return last_text.c_str(); }

ms_status ms_memory_allocate(size_t bytes, void** address) {
  return guard([&] { *address = ms::shared_heap::allocate(bytes); });
}

void ms_memory_free(void* address) { ms::shared_heap::free(address); }

ms_status ms_request_create(ms_comm* comm, const ms_request_spec* spec, ms_request** request) {
  return outside_kernels([&] {
    const auto made = std::make_shared<ms::Request>(*comm, *spec);
    const ms_library_call* library = spec->schedule->library;
    *request = new ms_request{made, std::make_shared<ms::MatchState>(*comm, *made, library)};
  });
}

ms_status ms_request_replan(ms_request* request, const ms_schedule* schedule) {
  return outside_kernels([&] { ms::Queue::replan(*request->request, *schedule); });
}

const char* ms_request_routes(const ms_request* request) {
  return keep(request->request->routes());
}

uint64_t ms_request_handle(const ms_request* request) {
  const ms::Partitions* partitions = request->request->partitions();
  return partitions != nullptr ? partitions->handle() : 0;
}

uint64_t ms_request_starts(const ms_request* request) {
  return ms::Queue::starts(*request->request);
}

uint64_t ms_request_message_bytes(const ms_request* request) {
  return request->request->message_bytes();
}

int ms_request_arrives_early(const ms_request* request) {
  return request->request->arrives_early() ? 1 : 0;
}

ms_status ms_request_withdraw(ms_request* request) {
  return guard([&] { return ms::Queue::withdraw(*request->request); });
}

void ms_request_free(ms_request* request) {
  request->match->forget_request();
  ms::Queue::free(*request->request);
  delete request;
}

int ms_has_leases(void) { return ms::lease::any_ended() ? 1 : 0; }

size_t ms_collect_leases(uint64_t* leases, size_t capacity) {
  return ms::lease::collect({leases, capacity});
}

ms_status ms_queue_create(double timeout, ms_vendor vendor, void* stream, ms_queue** queue) {
  return outside_kernels([&] { *queue = new ms_queue(ms::from_seconds(timeout), vendor, stream); });
}

ms_place ms_queue_place(const ms_queue* queue) {
  return {queue->stream().place().vendor, queue->stream().place().device};
}

ms_status ms_enqueue(ms_queue* queue, ms_request* const* requests, size_t count) {
  return enqueue(&ms::Queue::start_and_wait, queue, requests, count);
}

ms_status ms_enqueue_start(ms_queue* queue, ms_request* const* requests, size_t count) {
  return enqueue(&ms::Queue::start, queue, requests, count);
}

ms_status ms_enqueue_wait(ms_queue* queue, ms_request* const* requests, size_t count) {
  return enqueue(&ms::Queue::wait, queue, requests, count);
}

ms_status ms_enqueue_wait_all(ms_queue* queue) {
  return outside_kernels([&] { return queue->wait_all(false); });
}

ms_status ms_enqueue_wait_senders(ms_queue* queue) {
  return outside_kernels([&] { return queue->wait_all(true); });
}

ms_status ms_enqueue_wait_ticket(ms_queue* queue, ms_queue* other, uint64_t ticket) {
  return outside_kernels([&] { return queue->follow(*other, ticket); });
}

ms_status ms_enqueue_kernel(ms_queue* queue, ms_kernel kernel, void* context, const char* name,
                            int* time) {
  return outside_kernels([&] { return queue->call(kernel, context, name, time); });
}

ms_status ms_enqueue_event(ms_queue* queue) {
  return outside_kernels([&] { return queue->mark_event(); });
}

ms_status ms_enqueue_graph(ms_queue* queue, ms_graph* graph, uint64_t* times, double seconds) {
  return outside_kernels([&] {
    const ms::Time deadline = ms::Clock::now() + ms::from_seconds(seconds);
    while (!queue->replay(*graph->graph, *times)) {
      const ms::Duration left = deadline - ms::Clock::now();
      if (left <= ms::Duration::zero()) return false;
      queue->stream().await_room(left);
    }
    return true;
  });
}

ms_status ms_enqueue_loop(ms_queue* queue, ms_graph* graph, uint64_t times, const void* flag,
                          size_t flag_bytes) {
  const std::span bytes(static_cast<const unsigned char*>(flag), flag_bytes);
  return outside_kernels([&] { return queue->loop(*graph->graph, times, bytes); });
}

ms_status ms_queue_check_room(ms_queue* queue) {
  return outside_kernels([&] { return queue->has_room_for_one(); });
}

void ms_queue_await_room(ms_queue* queue, double seconds) {
  guard([&] { queue->stream().await_room(ms::from_seconds(seconds)); });
}

int ms_queue_has_failed(const ms_queue* queue) {
  return queue->stream().failure() != nullptr ? 1 : 0;
}

ms_status ms_queue_begin_graph(ms_queue* queue, int by_caller) {
  return outside_kernels([&] { queue->begin_graph(by_caller != 0); });
}

void* ms_queue_capture_stream(const ms_queue* queue) { return queue->stream().capture_stream(); }

void ms_queue_divert(ms_queue* queue, void* stream) { queue->stream().divert(stream); }

ms_status ms_queue_end_lease_with_capture(ms_queue* queue, uint64_t lease) {
  return outside_kernels([&] { queue->keep_for_foreign_graph(ms::lease::begin(lease)); });
}

ms_status ms_queue_end_graph(ms_queue* queue, ms_graph** graph) {
  return outside_kernels([&] { *graph = new ms_graph{queue->end_graph()}; });
}

void ms_graph_free(ms_graph* graph) { delete graph; }

uint64_t ms_queue_ticket(const ms_queue* queue) { return queue->stream().submitted(); }

uint64_t ms_queue_retired(const ms_queue* queue) { return queue->retired(); }

ms_status ms_queue_await(ms_queue* queue, uint64_t ticket, double seconds) {
  return outside_kernels([&] { return queue->await(ticket, ms::from_seconds(seconds)); });
}

ms_status ms_queue_synchronize(ms_queue* queue, double seconds) {
  return outside_kernels([&] { return queue->synchronize(ms::from_seconds(seconds)); });
}

int ms_queue_is_idle(const ms_queue* queue) { return queue->is_idle() ? 1 : 0; }

const char* ms_queue_describe(ms_queue* queue) { return keep(queue->stream().describe()); }

uint64_t ms_queue_last_use(const ms_queue* queue, ms_span span) { return queue->last_use(span); }

ms_fault ms_queue_fault(const ms_queue* queue) { return queue->stream().fault(); }

ms_status ms_queue_abort(ms_queue* queue) {
  return outside_kernels([&] { queue->abort(); });
}

ms_status ms_queue_close(ms_queue* queue) {
  return outside_kernels([&] { return queue->close(); });
}

void ms_queue_destroy(ms_queue* queue) { delete queue; }

int ms_in_kernel(void) { return ms::on_stream_thread() ? 1 : 0; }

}  // extern "C"
