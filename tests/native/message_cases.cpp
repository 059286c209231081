// Matching, and every path of a message. Traffic runs in graphs: ranks in one process share the
// enqueue lock, which would order their work and so hide races.
#include "mpistream/device.h"
#include "rig.hpp"

namespace {

constexpr int kSteps = 12;

struct Path {
  std::int64_t count;
  Memory memory;
  std::string_view on_shm;
};

constexpr Path kPaths[] = {
    {0, Memory::kPrivate, "staged"},
    {14, Memory::kPrivate, "staged"},         // beside its flag
    {5000, Memory::kPrivate, "staged"},       // in three pieces
    {5000, Memory::kStrided, "staged"},       // and packed on every transport
    {1'100'000, Memory::kPrivate, "staged"},  // more than once round the ring
    {2000, Memory::kShared, "written directly"},
    {300'000, Memory::kShared, "written directly"},
};

// Rank 0 sends, and nothing but the protocol holds it back.
void stream_one_way(const Rank& rank, const Path& path, Route route) {
  const bool sends = rank.number == 0;
  const Array array(path.count, path.memory);
  const Request end = rank.message(sends ? MS_STEP_SEND : MS_STEP_RECV, array, rank.next());
  rank.match({end.get()});
  CHECK(route != Route::kShm || travels(end, path.on_shm));
  Queue queue;
  std::uint32_t step = 0;
  const Graph graph = queue.record([&] {
    queue.kernel([&] { array.fill(sends ? ++step : 0); });
    queue.start({end.get()});
    queue.wait();
    if (!sends) queue.kernel([&] { CHECK(array.holds(++step)); });
  });
  queue.replay(graph, kSteps);
  ok(queue.finish());
  CHECK(step == kSteps);
}

void play_ping_pong(const Rank& rank, const Path& path) {
  const Array out(path.count, path.memory), in(path.count, path.memory);
  const Request send = rank.message(MS_STEP_SEND, out, rank.next(), 0, Mode::kReady);
  const Request receive = rank.message(MS_STEP_RECV, in, rank.next());
  rank.match({send.get(), receive.get()});
  Queue queue;
  std::uint32_t sent = 0, received = 0;
  const Graph graph = queue.record([&] {
    for (const int turn : {0, 1}) {
      if (turn == rank.number) queue.kernel([&] { out.fill(++sent); });
      queue.start({turn == rank.number ? send.get() : receive.get()});
      queue.wait();
      if (turn != rank.number) queue.kernel([&] { CHECK(in.holds(++received)); });
    }
  });
  queue.replay(graph, kSteps);
  ok(queue.finish());
  CHECK(received == kSteps);
}

}  // namespace

CASE(standard_sends_wait_for_their_receives) {
  Job(route, 2).run([&](const Rank& rank) {
    for (const Path& path : kPaths) stream_one_way(rank, path, route);
  });
}

CASE(ready_sends_play_ping_pong) {
  Job(route, 2).run([&](const Rank& rank) {
    for (const Path& path : kPaths) play_ping_pong(rank, path);
  });
}

CASE(sound_programs_pass_their_checks) {
  Job(route, 2, true).run([&](const Rank& rank) {
    for (const Path& path : {kPaths[1], kPaths[3], kPaths[5]}) {
      stream_one_way(rank, path, route);
      play_ping_pong(rank, path);
    }
  });
}

CASE(halos_alternate_between_two_buffers) {
  Job(route, 2).run([&](const Rank& rank) {
    for (const Path& path : {kPaths[1], kPaths[3], {16384, Memory::kSharedRows, "directly"}}) {
      const Array out(path.count, path.memory), in(path.count, path.memory);
      const Request send = rank.message(MS_STEP_SEND, out, rank.next(), 0, Mode::kAlternating);
      const Request receive = rank.message(MS_STEP_RECV, in, rank.next(), 0, Mode::kAlternating);
      rank.match({send.get(), receive.get()});
      CHECK(route != Route::kShm || travels(send, path.on_shm));
      Queue queue;
      std::uint32_t step = 0;
      const Graph graph = queue.record([&] {
        queue.kernel([&] { out.fill(++step); });
        queue.start({send.get(), receive.get()});
        queue.wait();
        queue.kernel([&] { CHECK(in.holds(step)); });
      });
      queue.replay(graph, kSteps);
      ok(queue.finish());
      CHECK(step == kSteps);
    }
  });
}

CASE(threads_match_on_one_communicator) {
  Job(route, 3).run([&](const Rank& rank) {
    std::vector<std::jthread> threads;
    for (const int tag : {1, 2, 3}) {
      threads.emplace_back([&rank, tag] {
        const Array out(100), in(100);
        const Request send = rank.message(MS_STEP_SEND, out, rank.next(), tag);
        const Request receive = rank.message(MS_STEP_RECV, in, rank.previous(), tag);
        rank.match({receive.get(), send.get()});
        out.fill(10 * tag + rank.number);
        Queue queue;
        queue.start({send.get(), receive.get()});
        queue.wait();
        ok(queue.finish());
        CHECK(in.holds(10 * tag + rank.previous()));
      });
    }
  });
}

CASE(a_withdrawn_offer_gives_way_to_the_next) {
  Job(route, 2).run([&](const Rank& rank) {
    if (rank.number == 0) rank.message(MS_STEP_SEND, Array(9), 1)->request->offer();
    rank.meet();
    stream_one_way(rank, kPaths[1], route);
  });
}

CASE(a_disagreement_fails_both_ends) {
  Job(route, 2).run([&](const Rank& rank) {
    const bool sends = rank.number == 0;
    const Request end =
        rank.message(sends ? MS_STEP_SEND : MS_STEP_RECV, Array(sends ? 8 : 4), rank.next());
    CHECK(rank.try_match({end.get()}) == MS_ERR_MATCH && error_says("is larger than"));
  });
}

// Two threads share the parts, of which there are several to a group.
CASE(threads_mark_and_await_parts) {
  constexpr std::int64_t kParts = 600;
  Job(route, 2).run([](const Rank& rank) {
    const bool sends = rank.number == 0;
    const Array array(kParts, Memory::kStrided);
    const ms_region region = array.region();
    const ms_step step = step_of(sends ? MS_STEP_SEND : MS_STEP_RECV, rank.next(), Mode::kStandard);
    const ms_schedule schedule{&step, 1, &region, 1};
    const Request end =
        rank.request({.schedule = &schedule, .partitions = kParts, .is_send = sends}, {array});
    rank.match({end.get()});
    std::uint32_t stamp = 0;
    const auto share = [&, handle = ms_request_handle(end.get())](std::int64_t first) {
      for (std::int64_t part = first; part < kParts; part += 2) {
        if (sends) array[part] = stamp, pready(handle, part);
        CHECK(sends || (pwait(handle, part) && array[part] == stamp));
      }
    };
    Queue queue;
    const Graph graph = queue.record([&] {
      queue.start({end.get()});
      queue.kernel([&] {
        ++stamp;
        const std::jthread other(share, 1);
        share(0);
      });
      queue.wait();
    });
    queue.replay(graph, 3);
    ok(queue.finish());
  });
}
