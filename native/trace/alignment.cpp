#include "trace/alignment.hpp"

#include <bit>
#include <memory>
#include <random>

#include "base/backoff.hpp"

namespace ms::trace {
namespace {

constexpr int kRoundTrips = 12;

struct Reading {
  Time time;
  Anchor anchor;
};

class ClockTalk {
 public:
  ClockTalk(const Mpi& mpi, Duration timeout) : mpi_(mpi), watch_(timeout) {}

  void serve(int child, const Anchor& own) {
    for (int trip = 0; trip < kRoundTrips; ++trip) {
      finish(mpi_.receive({}, child, Mpi::kFirstFreeTag), child);
      *reading_ = {Clock::now(), own};
      finish(mpi_.send(bytes(), child, Mpi::kFirstFreeTag), child);
    }
  }

  // The parent reads its clock within each round trip, which bounds its lead over our clock.
  Anchor ask(int parent) {
    Duration least = Duration::min();
    Duration most = Duration::max();
    for (int trip = 0; trip < kRoundTrips; ++trip) {
      const Time asked = Clock::now();
      finish(mpi_.send({}, parent, Mpi::kFirstFreeTag), parent);
      finish(mpi_.receive(bytes(), parent, Mpi::kFirstFreeTag), parent);
      least = std::max(least, reading_->time - Clock::now());
      most = std::min(most, reading_->time - asked);
    }
    Anchor anchor = reading_->anchor;
    const bool is_same_clock = least <= Duration::zero() && most >= Duration::zero();
    if (is_same_clock) return anchor;
    anchor.offset += least + (most - least) / 2;
    anchor.error += std::chrono::abs(most - least) / 2;
    return anchor;
  }

 private:
  [[nodiscard]] std::span<std::byte> bytes() const {
    return std::as_writable_bytes(std::span(reading_.get(), 1));
  }

  void finish(Mpi::Handle request, int peer) {
    for (Backoff backoff(Backoff::Polls::kMoveData); !mpi_.test(request);) {
      backoff.pause();
      if (!watch_.has_expired(backoff.now())) continue;
      [[maybe_unused]] const Reading* left_to_mpi = reading_.release();
      throw Error(MS_ERR_TIMEOUT, "rank ", peer,
                  " did not compare clocks for MPISTREAM_TRACE in time (MPISTREAM_TIMEOUT)");
    }
  }

  const Mpi& mpi_;
  Stopwatch watch_;
  std::unique_ptr<Reading> reading_ = std::make_unique<Reading>();
};

}  // namespace

Anchor Anchor::local() {
  return {std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch()};
}

Anchor align(const Mpi& mpi, int rank, int size, Anchor own, Duration timeout) {
  ClockTalk talk(mpi, timeout);
  // A parent in the tree is close in rank, so most ranks ask a rank on their own host.
  if (rank > 0) own = talk.ask(rank & (rank - 1));
  if (own.run == 0) {
    std::random_device random;
    own.run = std::uniform_int_distribution<std::uint64_t>(1)(random);
  }
  const int reach = rank > 0 ? rank & -rank : static_cast<int>(std::bit_ceil<unsigned>(size));
  for (int distance = reach / 2; distance > 0; distance /= 2) {
    if (rank + distance < size) talk.serve(rank + distance, own);
  }
  return own;
}

}  // namespace ms::trace
