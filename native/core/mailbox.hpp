// Carries small control messages over MPI, in order and without blocking. Not thread-safe.
// Those for one peer travel together, since MPI slows down with the number of messages under way.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <optional>
#include <set>

#include "base/mpi.hpp"
#include "base/wire.hpp"

namespace ms {

class Mailbox {
 public:
  Mailbox(const Mpi& mpi, int tag) : mpi_(mpi), tag_(tag) {}

  // Only queues the message and makes no MPI call. The next flush() sends it.
  void post(int peer, const Bytes& message);

  // Returns whether every send has completed.
  bool flush();

  std::optional<Bytes> receive();

  // This call is collective. Repeat it until it returns true, when every rank has called it.
  bool agree_to_close();
  [[nodiscard]] bool is_agreed() const { return all_are_closing_; }

  // Call this after agree_to_close(), and repeat it in the same way. It discards the messages of
  // all tags, which MPI would otherwise give to the next communicator that gets this context id.
  bool close();

 private:
  struct ControlMessage {
    int peer = 0;
    Bytes bytes;
    bool is_goodbye = false;
    std::optional<Mpi::Handle> request;
  };

  std::optional<Bytes> receive(int tag);
  bool pass_barrier();

  const Mpi& mpi_;
  int tag_;
  std::list<ControlMessage> outgoing_;
  std::map<int, ControlMessage*> unsent_;  // by peer, the one that may still grow
  std::optional<ControlMessage> incoming_;
  std::deque<Bytes> arrived_;
  std::set<int> correspondents_;
  bool all_are_closing_ = false;
  std::optional<Mpi::Handle> barrier_;
};

}  // namespace ms
