#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <set>

#include "base/mpi.hpp"
#include "base/wire.hpp"

namespace ms {

// Carries small control messages between ranks over MPI, in order, and never blocks. Not
// thread-safe.
class Mailbox {
 public:
  Mailbox(const Mpi& mpi, int tag) : mpi_(mpi), tag_(tag) {}

  // Makes no MPI call: the message leaves at the next flush().
  void post(int peer, Bytes message);

  // Returns whether every message has left.
  bool flush();

  std::optional<Bytes> receive() { return receive(tag_); }

  // Collective; repeat until true, which it is once every rank has called it.
  bool agree_to_close();
  [[nodiscard]] bool is_agreed() const { return all_are_closing_; }

  // Then this, likewise. Discards every message still on the communicator, of any tag.
  // MPI would hand those to the next communicator that gets its context, perhaps the user's.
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
  std::optional<ControlMessage> incoming_;
  std::set<int> correspondents_;
  bool all_are_closing_ = false;
  std::optional<Mpi::Handle> barrier_;
};

}  // namespace ms
