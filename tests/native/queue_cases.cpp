// The hand-overs between a queue's worker, its callers, the progress thread and other queues.
#include <atomic>

#include "one_way.hpp"

CASE(the_progress_thread_moves_data_during_a_kernel) {
  std::atomic<int> arrived{0};
  Job(route, 2).run([&](const Rank& rank) {
    const OneWay message(rank, 150'000);
    Queue queue;
    for (const int step : {1, 2, 3}) {
      if (message.sends) {
        queue.kernel([&, step] { message.array.fill(step); });
        queue.start({message.end.get()});
        // Relaxed, so that this orders nothing.
        queue.kernel([&, step] {
          eventually([&] { return arrived.load(std::memory_order_relaxed) == step; });
        });
        queue.wait();
      } else {
        message.pass(queue, step);
        queue.kernel([&, step] { arrived.store(step, std::memory_order_relaxed); });
      }
    }
    ok(queue.finish());
  });
}

CASE(the_caller_and_the_worker_take_turns_to_drive) {
  Job(route, 2).run([&](const Rank& rank) {
    const OneWay message(rank, 3000);
    Queue queue;
    for (std::uint32_t step = 1; step <= 40; ++step) {
      if (message.sends) message.array.fill(step);
      queue.start({message.end.get()});
      queue.wait();
      if (step % 3 == 0) {
        eventually([&] { return ms_queue_retired(queue) == ms_queue_ticket(queue); });
      } else if (step % 3 == 1) {
        eventually([&] { return ms_queue_synchronize(queue, 1e-5) == MS_OK; });
      }
      ok(queue.finish());
      CHECK(message.array.holds(step));
    }
  });
}

CASE(threads_run_their_own_queues) {
  Job(route, 2).run([&](const Rank& rank) {
    std::vector<std::jthread> threads;
    for (const int tag : {0, 1, 2}) {
      threads.emplace_back([&rank, tag] {
        const OneWay message(rank, 2000, static_cast<Memory>(tag), tag);
        Queue queue;
        const Graph inner = queue.record([&] { message.pass(queue, tag); });
        const Graph outer = queue.record([&] { queue.replay(inner, 2); });
        for (int step = 0; step < 3; ++step) {
          queue.replay(outer, 2);
          message.pass(queue, 10 + step);
        }
        ok(queue.finish());
        CHECK(message.array.holds(12));
      });
    }
  });
}

CASE(events_order_two_queues_and_wake_other_threads) {
  Job(route, 2).run([&](const Rank& rank) {
    const OneWay message(rank, 500);
    Queue network, compute;
    const auto follow = [](Queue& later, Queue& earlier) {
      ok(ms_enqueue_event(earlier));
      ok(ms_enqueue_wait_ticket(later, earlier, ms_queue_ticket(earlier)));
    };
    std::uint32_t checked = 0;
    for (std::uint32_t step = 1; step <= 8; ++step) {
      if (message.sends) compute.kernel([&, step] { message.array.fill(step); });
      follow(network, compute);
      network.start({message.end.get()});
      network.wait();
      follow(compute, network);
      compute.kernel([&] { CHECK(message.array.holds(++checked)); });
    }
    ok(ms_enqueue_event(compute));
    const auto await = [&, ticket = ms_queue_ticket(compute)] {
      ok(ms_queue_await(compute, ticket, kPatience));
      CHECK(checked == 8);
    };
    const std::jthread first(await), second(await);
    ok(network.finish());
  });
}

CASE(a_request_moves_between_queues) {
  Job(route, 2).run([&](const Rank& rank) {
    const OneWay message(rank, 500);
    Queue lasting;
    for (std::uint32_t step = 0; step < 4; ++step) {
      Queue passing;
      for (Queue* queue : {&lasting, &passing}) {
        message.pass(*queue, 2 * step + (queue == &passing));
        ok(queue->finish());
      }
    }
    CHECK(message.array.holds(7));
  });
}

CASE(things_are_freed_in_any_order_on_any_thread) {
  Job(route, 2).run([&](const Rank& rank) {
    int order[] = {0, 1, 2};
    do {
      OneWay message(rank, 3000, order[0] == 0 ? Memory::kShared : Memory::kPrivate);
      auto queue = std::make_unique<Queue>();
      ms_queue* const handle = *queue;
      Graph graph = queue->record([&] { message.pass(*queue, 5); });
      queue->replay(graph, 3);
      const std::uint64_t ticket = ms_queue_ticket(handle);
      for (const int which : order) {
        std::jthread([&] {
          if (which == 0) message.end.reset();  // perhaps with its work still to run
          if (which != 0 && queue) ok(ms_queue_await(handle, ticket, kPatience));
          if (which == 1) graph.reset();
          if (which == 2) queue.reset();
        });
      }
      CHECK(message.array.holds(5));
    } while (std::ranges::next_permutation(order).found);
  });
}

CASE(requests_are_freed_beside_a_busy_queue) {
  Job(route, 2).run([&](const Rank& rank) {
    Queue queue;
    std::vector<std::jthread> collectors;
    for (std::uint32_t step = 0; step < 8; ++step) {
      OneWay message(rank, 3000, static_cast<Memory>(step % 3));
      message.pass(queue, step);
      collectors.emplace_back([end = std::move(message.end)]() mutable { end.reset(); });
    }
    ok(queue.finish());
  });
}
