// Flat schedules: folds, pulled messages, pipes, replanning and MPI's own collectives.
#include <unistd.h>

#include "rig.hpp"

namespace {

ms_step send_row(std::int64_t count, int round, int peer, ms_buffer from, int flags) {
  return {.count = count,
          .round = static_cast<std::uint32_t>(round),
          .peer = peer,
          .kind = MS_STEP_SEND,
          .flags = static_cast<std::uint8_t>(flags),
          .source_buffer = static_cast<std::uint8_t>(from)};
}

ms_step receive_row(std::int64_t count, int round, int peer, ms_buffer with, int flags) {
  ms_step row = send_row(count, round, peer, MS_NO_BUFFER, flags);
  row.kind = MS_STEP_RECV;
  row.target_buffer = MS_OUTPUT;
  row.with_buffer = with;
  return row;
}

std::vector<ms_step> swap_with(int peer, std::int64_t count, int flags) {
  return {send_row(count, 0, peer, MS_INPUT, flags),
          receive_row(count, 0, peer, MS_NO_BUFFER, flags)};
}

// Each round adds another rank's input to the output. Piped, the last round takes the first's pipe.
Plan sum_of_all(const Rank& rank, std::int64_t count, Memory memory, int flags) {
  Plan plan{{}, Array(count, memory), Array(count)};
  for (int round = 0; round < rank.size; ++round) {
    const int distance = round % (rank.size - 1) + 1;
    const int from = (rank.number + rank.size - distance) % rank.size;
    plan.steps.push_back(
        send_row(count, round, (rank.number + distance) % rank.size, MS_INPUT, flags));
    plan.steps.push_back(receive_row(count, round, from, round == 0 ? MS_INPUT : MS_OUTPUT, flags));
  }
  return plan;
}

}  // namespace

CASE(receives_fold_what_arrives) {
  struct Variant {
    std::int64_t count;
    Memory memory;
    int flags;
    std::string_view on_shm;
  };
  Job(route, 3).run([&](const Rank& rank) {
    int sequence = 0;
    for (const Variant& variant : {Variant{100, Memory::kPrivate, 0, "staged"},
                                   {3000, Memory::kPrivate, 0, "staged"},
                                   {2000, Memory::kPrivate, 0, "staged"},
                                   {1'100'000, Memory::kShared, 0, "read directly"},
                                   {3000, Memory::kPrivate, MS_PIPED, "a pipe"},
                                   {17'000, Memory::kPrivate, MS_PIPED | MS_STRIPED, "a pipe"}}) {
      const Plan plan = sum_of_all(rank, variant.count, variant.memory, variant.flags);
      ms_schedule flat = plan.flat();
      flat.is_synchronizing = 1;
      const Request sum = rank.collective(plan, flat, ++sequence);
      rank.match({sum.get()});
      CHECK(route != Route::kShm || travels(sum, variant.on_shm));

      Queue queue;
      std::uint32_t step = 0;
      const std::int64_t places[] = {0, variant.count / 2, variant.count - 1};
      const Graph graph = queue.record([&] {
        queue.kernel([&] {
          ++step;
          for (const auto at : places) plan.input[at] = step << rank.number;
        });
        queue.start({sum.get()});
        queue.wait();
        queue.kernel([&] {
          for (const auto at : places)
            CHECK(plan.output[at] == step * (7 + (1 << rank.previous())));
        });
      });
      queue.replay(graph, 4);
      ok(queue.finish());
      CHECK(step == 4);
    }
  });
}

CASE(long_private_messages_are_swapped) {
  constexpr std::int64_t kCount = 100'000;
  Job(route, 2).run([&](const Rank& rank) {
    const Plan plan{swap_with(rank.next(), kCount, 0), Array(kCount), Array(kCount)};
    const Request swap = rank.collective(plan, plan.flat(), 1);
    rank.match({swap.get()});
    Queue queue;
    std::uint32_t step = 0;
    const Graph graph = queue.record([&] {
      queue.kernel([&] { plan.input.fill(2 * ++step + rank.number); });
      queue.start({swap.get()});
      queue.wait();
      queue.kernel([&] { CHECK(plan.output.holds(2 * step + rank.next())); });
    });
    queue.replay(graph, 4);
    ok(queue.finish());
    CHECK(step == 4);
  });
}

CASE(a_request_is_replanned_while_its_old_plans_run) {
  constexpr std::int64_t kMost = 600'000;  // over a piece, on every transport
  Job(route, 2).run([&](const Rank& rank) {
    Plan plan{swap_with(rank.next(), kMost, MS_PIPED), Array(kMost), Array(kMost)};
    for (ms_step& step : plan.steps) step.round = 1;
    ms_schedule flat = plan.flat();
    flat.is_replannable = 1;
    const Request swap = rank.collective(plan, flat, 1);
    rank.match({swap.get()});

    Queue queue;
    const Graph graph = queue.record([&] {
      queue.start({swap.get()});
      queue.wait();
    });
    int checked = 0;
    for (const std::int64_t count : {1L, 40'000L, 0L, kMost - 1, 7L, 100'000L, 33L}) {
      plan.steps = swap_with(rank.next(), count, MS_PIPED);
      flat = plan.flat();
      ok(ms_request_replan(swap.get(), &flat));
      const std::int64_t last = std::max(count - 1, 0L);
      queue.kernel([&, last] { plan.input[last] = plan.input[last + 1] = last + 1; });
      queue.replay(graph, 2);
      queue.kernel([&, count, last] {
        CHECK(count == 0 || (plan.output[last] == count && plan.output[count] != count));
        ++checked;
      });
    }
    ok(queue.finish());
    CHECK(checked == 7);
  });
}

CASE(the_librarys_own_barrier_orders_the_ranks) {
  World own(2);
  int turn = 0;  // guarded by the barrier alone
  Job(route, 2).run([&](const Rank& rank) {
    const ms_mpi mpi = own.table(rank.number);
    const ms_library_call call{.kind = MS_LIBRARY_BARRIER,
                               .function = reinterpret_cast<void*>(mpi.ibarrier),
                               .comm = &mpi.comm};
    const Plan plan{{{.kind = MS_STEP_LIBRARY}}, Array(0), Array(0)};
    ms_schedule flat = plan.flat();
    flat.library = &call;
    const Request barrier = rank.collective(plan, flat, 1);
    rank.match({barrier.get()});
    Queue queue;
    for (int step = 0; step < 10; ++step) {
      if (step % 2 == rank.number) queue.kernel([&, step] { CHECK(turn++ == step); });
      queue.start({barrier.get()});
      queue.wait();
    }
    ok(queue.finish());
  });
  CHECK(turn == 10);
}
