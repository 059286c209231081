// The proxy's segments and window.
#include <deque>

#include "one_way.hpp"
#include "transport/proxy/transfer.hpp"

namespace {

using namespace std::chrono_literals;
using ms::proxy::Window;

constexpr ms_sharing kMlcc{.slope = 1.75, .intercept = 0.25};
constexpr std::size_t kSegment = ms::proxy::Path::kSmallestSegment;

// A link with no delay and an endless queue.
struct Link {
  // Returns the bytes in flight before each credit.
  std::vector<std::size_t> carry(Window& window, std::size_t unsent) {
    Window::Flow flow(window, unsent);
    std::deque<std::pair<std::size_t, ms::Time>> queue;
    std::vector<std::size_t> history;
    for (std::size_t in_flight = 0; unsent + in_flight > 0; queue.pop_front()) {
      for (std::size_t bytes = 0; (bytes = std::min(unsent, flow.segment())) > 0;) {
        if (!flow.admit(bytes, now)) break;
        queue.emplace_back(bytes, now);
        unsent -= bytes;
        in_flight += bytes;
      }
      history.push_back(in_flight);
      const auto [bytes, sent] = queue.front();
      now += ms::from_seconds(static_cast<double>(bytes) / rate);
      flow.credit(bytes, sent, now, {}, 0);
      in_flight -= bytes;
    }
    return history;
  }

  double rate = 25e6;
  ms::Time now = ms::Clock::now();
};

// In segments, of which the path itself holds one.
bool is_near(std::size_t bytes, double segments) {
  return std::abs(static_cast<double>(bytes) / kSegment - 1 - segments) <= 1;
}

}  // namespace

CASE(the_window_follows_the_iteration_across_its_messages) {
  Window window(kMlcc);
  Link link;
  for (int iteration = 0; iteration < 24; ++iteration) {
    std::vector<std::size_t> starts;
    for (int bucket = 0; bucket < 4; ++bucket) {
      starts.push_back(link.carry(window, 100 * kSegment).front());
      link.now += 3ms;
    }
    link.now += iteration == 12 ? 5s : 120ms;  // a checkpoint
    // Three long gaps tell them from the short ones, and then two totals outvote the wrong ones.
    for (int bucket = 0; iteration >= 5 && bucket < 4; ++bucket) {
      CHECK(is_near(starts[bucket], 8 * (1.75 * bucket / 4 + 0.25)));
    }
  }
}

CASE(the_window_follows_the_path) {
  Window window({.intercept = 1});
  Link link;
  for (const double rate : {25e6, 25e9, 25e6}) {
    link.rate = rate;
    // A slower rate prevails after 25 samples, and each 1 MB segment from before takes 40 ms.
    link.carry(window, static_cast<std::size_t>(1.5 * rate));
    const double seconds = static_cast<double>(link.carry(window, 1 << 28).front()) / rate;
    CHECK(seconds > 8 * 39e-6 && seconds < 10 * 330e-6);
  }
}

CASE(a_lower_priority_keeps_little_in_flight) {
  Window low({.priority = MS_PRIORITY_LOW});
  CHECK(!low.applies());
  Window normal({});
  CHECK(low.applies() && !normal.applies());
  Link link;
  CHECK(is_near(std::ranges::max(link.carry(low, 200 * kSegment)), 2));
  Window::Flow urgent(normal, 1 << 20);
  CHECK(std::ranges::max(link.carry(low, 200 * kSegment)) > kSegment);
  urgent.claim_link();
  CHECK(std::ranges::max(link.carry(low, 200 * kSegment)) == kSegment);
}

CASE(a_silent_receiver_gives_up_its_room) {
  Window window(kMlcc);
  const ms::Time now = ms::Clock::now();
  Window::Flow silent(window, 1 << 20), other(window, 1 << 20);
  while (silent.admit(kSegment, now)) {
  }
  CHECK(!other.admit(kSegment, now));
  silent.release_window();
  CHECK(!silent.admit(kSegment, now) && other.admit(kSegment, now));
}

CASE(queues_share_a_window_and_one_aborts) {
  Job(route, 2, false, kMlcc).run([&](const Rank& rank) {
    std::vector<std::jthread> threads;
    for (const int tag : {0, 1, 2}) {
      threads.emplace_back([&rank, tag] {
        const OneWay message(rank, 150'000, tag == 0 ? Memory::kStrided : Memory::kPrivate, tag);
        Queue queue;
        std::uint32_t step = 0;
        const Graph graph = queue.record([&] {
          queue.kernel([&] { message.array.fill(message.sends ? ++step : 0); });
          queue.start({message.end.get()});
          queue.wait();
          if (!message.sends) queue.kernel([&] { CHECK(message.array.holds(++step)); });
        });
        queue.replay(graph, 6);
        ok(queue.finish());
        if (tag > 0) return;
        queue.replay(graph, 1'000'000'000);
        std::this_thread::sleep_for(5ms);
        if (!message.sends) ok(ms_queue_abort(queue));
        CHECK(queue.finish() == (message.sends ? MS_ERR_PEER : MS_ERR_USAGE));
      });
    }
  });
}

// Otherwise it waits behind the whole piece, and the other direction of the link idles meanwhile.
CASE(a_clearance_leaves_before_a_piece_that_starts_with_it) {
  using namespace ms::proxy;
  constexpr int kTag = ms::Mpi::kFirstFreeTag;
  World world(2);
  const ms::Mpi ours(world.table(0)), theirs(world.table(1));
  Window window({});
  RequestQueue out(ours, 1, kTag), in(ours, 1, kTag + 1), peer(theirs, 0, kTag);
  for (RequestQueue* line : {&out, &in, &peer}) line->connect(kTag);  // one tag shows the order
  Transfer send(out, window), receive(in, window);
  std::array<std::byte, 8> piece{}, room{};

  peer.send({});
  send.send(piece, ClearToSend::kBeforeSending);
  send.advance();
  receive.receive(room, ClearToSend::kBeforeSending);
  send.advance();
  for (const std::size_t bytes : {std::size_t{0}, piece.size()}) {
    peer.listen();
    CHECK(peer.take().value().bytes == bytes);
  }
  in.cancel();
  for (RequestQueue* line : {&out, &in, &peer}) line->drain();
}
