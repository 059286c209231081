#pragma once

#include <array>

#include "runtime/node.hpp"
#include "transport/ofi/ofi.hpp"

namespace ms {

// Chooses this rank's NIC, and counts the node's ranks that share its trigger slots. A C program
// chooses at its first match, when its GPU is known. That is not a collective call, so each rank
// sends its choice to the node's other ranks.
class Nic {
 public:
  Nic(const Mpi& mpi, const Node& node, const ms_comm_options& options, int comm_size);

  // Takes the NIC that MPISTREAM_NIC names, or else the nearest one, and tells the other ranks.
  void choose();
  // Tells the other ranks, only once. A rank that has not chosen will use no NIC.
  void announce();
  // Returns whether every other rank's choice has arrived, and ours has been sent.
  bool test();

  // Throws if no NIC could be chosen. A rank that has not been heard from counts as sharing it.
  [[nodiscard]] FabricOptions options() const;
  [[nodiscard]] bool is_chosen() const { return !name_.empty(); }

 private:
  using Name = std::array<char, 64>;
  struct Other {
    int rank;
    Name name;
    std::optional<Mpi::Handle> receive, send;
    bool is_heard = false;
  };

  const Mpi& mpi_;
  std::string provider_, traffic_class_, sysfs_, listed_, name_;
  int local_rank_;
  bool is_one_host_;
  int unseen_ = 0;  // the node's ranks outside the communicator, which may all be on this NIC
  std::optional<Error> failure_;
  bool is_announced_ = false;
  Name own_{};
  std::vector<Other> others_;
};

}  // namespace ms
