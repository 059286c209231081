// Failures, which tear down work that other threads have in hand.
#include <atomic>

#include "one_way.hpp"

CASE(a_stuck_wait_times_out) {
  Job(route, 2).run([&](const Rank& rank) {
    for (const int lonely : {0, 1}) {
      const OneWay message(rank, 3000);
      if (rank.number == lonely) {
        Queue queue(0.01);
        message.pass(queue, 1);
        CHECK(queue.finish() == MS_ERR_TIMEOUT);
        CHECK(error_says(message.sends ? "rank 1 has not started" : "rank 0 has not sent"));
      }
      rank.meet();
    }
  });
}

CASE(another_thread_describes_a_wait_and_aborts_it) {
  Job(route, 2).run([&](const Rank& rank) {
    const OneWay message(rank, 3000);
    if (!message.sends) {
      Queue queue;
      queue.start({message.end.get()});
      queue.wait();
      const std::jthread watcher([&] {
        eventually(
            [&] { return std::string_view(ms_queue_describe(queue)).ends_with("not sent"); });
        ok(ms_queue_abort(queue));
      });
      CHECK(queue.finish() == MS_ERR_USAGE && error_says("aborted"));
    }
    rank.meet();
  });
}

CASE(an_abort_in_full_flow_reaches_the_peer) {
  // The four at once, since each peer takes a quarter of a second to notice.
  Job(route, 2).run([&](const Rank& rank) {
    std::vector<std::jthread> threads;
    for (const int tag : {0, 1, 2, 3}) {
      threads.emplace_back([&rank, tag] {
        const OneWay message(rank, 30'000, tag < 2 ? Memory::kPrivate : Memory::kShared, tag);
        std::atomic<int> steps{0};
        Graph graph;
        Queue queue;
        graph = queue.record([&] {
          queue.start({message.end.get()});
          queue.kernel([&] { steps.fetch_add(1, std::memory_order_relaxed); });
          queue.wait();
        });
        queue.replay(graph, 1'000'000'000);
        if (rank.number == tag % 2) {
          eventually([&] { return steps.load(std::memory_order_relaxed) > 3; });
          ok(ms_queue_abort(queue));
        } else {
          const ms_status status = queue.finish();
          CHECK(status == MS_ERR_PEER || status == MS_ERR_TRANSPORT);
        }
      });
    }
  });
}

CASE(a_kernels_fault_skips_later_work_and_fails_its_followers) {
  Job(route, 2).run([&](const Rank& rank) {
    const OneWay message(rank, 3000);
    Queue queue, follower;
    queue.start({message.end.get()});
    const auto faulty = [](void*, ms_fault* fault) { return static_cast<int>(fault->code = 7); };
    ok(ms_enqueue_kernel(queue, faulty, nullptr, nullptr, nullptr));
    queue.wait();
    ok(ms_enqueue_event(queue));
    ok(ms_enqueue_wait_ticket(follower, queue, ms_queue_ticket(queue)));
    follower.kernel([] { fail("it ran after a failure"); });
    CHECK(queue.finish() == MS_ERR_KERNEL && ms_queue_fault(queue).code == 7);
    CHECK(follower.finish() > MS_PENDING);
  });
}

CASE(a_queue_closes_with_starts_that_have_no_wait) {
  Job(route, 2).run([&](const Rank& rank) {
    for (const int lonely : {0, 1}) {
      OneWay message(rank, 150'000);
      if (rank.number == lonely) {
        Queue queue;
        queue.start({message.end.get()});
        message.end.reset();
        CHECK(ms_queue_is_idle(queue) == 0);
      }
      rank.meet();
    }
  });
}

// A binding asks for a request's outcome after its match has settled, and other threads run
// between.
CASE(a_failed_match_stays_failed_while_another_offer_is_unsent) {
  Job(route, 2).run([&](const Rank& rank) {
    const bool sends = rank.number == 0;
    const Array array(sends ? 200 : 100);
    const Request unequal = rank.message(sends ? MS_STEP_SEND : MS_STEP_RECV, array, rank.next());
    CHECK(rank.try_match({unequal.get()}) == MS_ERR_MATCH);
    const Request other = rank.message(MS_STEP_RECV, array, rank.next(), 1);
    other->request->offer();
    CHECK(ms_request_test_match(unequal.get()) == MS_ERR_MATCH);
    rank.meet();
  });
}
