// Holds the MPI requests of one end of a channel, under the channel's lock. Each direction has its
// own tag, so MPI matches one end's sends with the other's receives in the order of posting.
#pragma once

#include <array>
#include <deque>
#include <optional>

#include "base/mpi.hpp"

namespace ms::proxy {

class RequestQueue {
 public:
  // A control message. tell() sends one and listen() receives one, in memory that the line owns.
  using Note = std::array<std::uint64_t, 3>;

  struct Arrival {
    std::size_t bytes;
    Note note;  // valid only if listen() posted the receive
  };

  RequestQueue(const Mpi& mpi, int peer, int tag) : mpi_(mpi), peer_(peer), tag_(tag) {}

  [[nodiscard]] int tag() const { return tag_; }
  void connect(int peer_tag) { peer_tag_ = peer_tag; }

  void send(std::span<const std::byte> data) {
    sends_.push_back({mpi_.send(data, peer_, peer_tag_)});
  }
  void tell(const Note& note) {
    Pending& pending = sends_.emplace_back(Pending{0, note});
    pending.request = mpi_.send(std::as_bytes(std::span(pending.note)), peer_, peer_tag_);
  }

  void receive(std::span<std::byte> data) {
    receives_.push_back({mpi_.receive(data, peer_, tag_)});
  }
  void listen() {
    Pending& pending = receives_.emplace_back();
    pending.request = mpi_.receive(std::as_writable_bytes(std::span(pending.note)), peer_, tag_);
  }

  // Removes and returns the oldest receive, if it has finished.
  std::optional<Arrival> take() {
    if (receives_.empty()) return std::nullopt;
    const std::optional bytes = mpi_.test_receive(receives_.front().request);
    if (!bytes) return std::nullopt;
    const Arrival arrival{*bytes, receives_.front().note};
    receives_.pop_front();
    return arrival;
  }

  // Returns whether MPI has finished with every send.
  bool flush() { return reap(sends_); }

  // Cancels the receives. A send cannot be cancelled; the peer discards it when the Comm closes.
  void cancel() {
    for (std::size_t left = receives_.size(); left > 0; --left) {
      mpi_.cancel(receives_[left - 1].request);
    }
  }
  void drain() {
    reap(receives_);
    reap(sends_);
  }

  [[nodiscard]] bool is_receiving() const { return !receives_.empty(); }
  [[nodiscard]] std::size_t pending() const { return sends_.size() + receives_.size(); }

 private:
  struct Pending {
    Mpi::Handle request = 0;
    Note note{};
  };

  bool reap(std::deque<Pending>& requests) {
    while (!requests.empty() && mpi_.test(requests.front().request)) requests.pop_front();
    return requests.empty();
  }

  const Mpi& mpi_;
  int peer_;
  int tag_;
  int peer_tag_ = 0;
  std::deque<Pending> sends_;  // A deque never moves a note that MPI is using.
  std::deque<Pending> receives_;
};

}  // namespace ms::proxy
