#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "errors.hpp"

namespace ms::c {

// A communicator's private matching space. It is only a number, the same on all of its ranks, so
// it takes none of MPI's context ids, and lasts for as long as a request refers to it.
struct Context {
  explicit Context(std::uint64_t space) : space(space) {}

  // Gives MPI_COMM_WORLD and MPI_COMM_SELF theirs.
  static void open();

  // Null if the communicator was made out of our sight, or reaches beyond MPI_COMM_WORLD.
  static std::shared_ptr<Context> of(MPI_Comm comm);

  // Names one of its collectives to the whole world, for ms_comm_leave. `leader` is the world rank
  // of its first rank, which tells the parts of a split apart.
  [[nodiscard]] std::uint64_t series_of(std::uint64_t sequence, int leader) const;

  const std::uint64_t space;
  std::atomic<std::uint64_t> children{0};
  std::atomic<std::uint64_t> collectives{0};
  // For `report`: the communicator, or its stand-in once it has been freed.
  std::atomic<MPI_Comm> errors_to{MPI_COMM_WORLD};
};

// Of a peer, which for an intercommunicator is in the remote group.
int world_rank(MPI_Comm comm, int peer);

bool is_intercommunicator(MPI_Comm comm);

}  // namespace ms::c
