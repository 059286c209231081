// Programs that are wrong on purpose. Each must be caught, or the other cases prove nothing.
#include <atomic>

#include "rig.hpp"

// The two ends have different mappings of the buffer, so this also tests system_calls.cpp.
CASE(a_broken_ready_promise) {
  std::atomic<bool> has_read{false};
  Job(route, 2).run([&](const Rank& rank) {
    const bool sends = rank.number == 0;
    const Array array(100, Memory::kShared);
    const Request end =
        rank.message(sends ? MS_STEP_SEND : MS_STEP_RECV, array, rank.next(), 0, Mode::kReady);
    rank.match({end.get()});
    Queue queue;
    rank.meet();
    if (sends) {
      eventually([&] { return has_read.load(std::memory_order_relaxed); });
      queue.start({end.get()});
      queue.wait();
      ok(queue.finish());
    } else {
      has_read.store(array[0] == 0, std::memory_order_relaxed);
    }
    rank.meet();
  });
}

CASE(a_region_longer_than_its_array) {
  Job(route, 1).run([&](const Rank& rank) {
    const Array target(100), source(101);
    ms_region regions[] = {source.region(), source.region()};
    regions[0].base = target.data.get();
    const ms_step step{
        .source = 1, .kind = MS_STEP_COPY, .target_buffer = MS_REGION, .source_buffer = MS_REGION};
    const ms_schedule schedule{&step, 1, regions, 2};
    const Request copy = rank.request({&schedule}, {target, source});
    rank.match({copy.get()});
    Queue queue;
    queue.start({copy.get()});
    queue.wait();
    ok(queue.finish());
  });
}

CASE(a_misaligned_argument) {
  alignas(void*) char bytes[2 * sizeof(void*)];
  ok(ms_memory_allocate(1, reinterpret_cast<void**>(bytes + 1)));
}

CASE(graphs_that_are_never_freed) {
  for (int count = 0; count < 2; ++count) {
    ms_queue* queue = nullptr;
    ok(ms_queue_create(kPatience, MS_HOST, nullptr, &queue));
    ok(ms_queue_begin_graph(queue, 0));
    ms_graph* graph = nullptr;
    ok(ms_queue_end_graph(queue, &graph));
    eventually([&] { return ms_queue_close(queue) == MS_OK; });
    ms_queue_destroy(queue);
  }
}
