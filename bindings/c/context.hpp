#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "errors.hpp"

namespace ms::c {

// A communicator's private matching space. It is only a number, the same on all of its ranks, so
// it takes none of MPI's context ids, and lasts for as long as a request refers to it.
struct Context {
  explicit Context(std::uint64_t space) : space(space) {}

  // Gives MPI_COMM_WORLD and MPI_COMM_SELF their contexts.
  static void open();

  // Returns null if we did not intercept the communicator, or it reaches beyond MPI_COMM_WORLD.
  static std::shared_ptr<Context> of(MPI_Comm comm);

  // Returns a series for ms_comm_leave that names one collective throughout the world. `leader` is
  // the world rank of the communicator's rank 0, which tells the parts of a split apart.
  [[nodiscard]] std::uint64_t series_of(std::uint64_t sequence, int leader) const;

  const std::uint64_t space;
  std::atomic<std::uint64_t> children{0};
  std::atomic<std::uint64_t> collectives{0};
  // Errors go to this communicator's handler, or to a stand-in's once it has been freed.
  std::atomic<MPI_Comm> errors_to{MPI_COMM_WORLD};
};

// On an intercommunicator, `peer` is a rank of the remote group.
int world_rank(MPI_Comm comm, int peer);
// MPI_PROC_NULL stays as it is.
std::vector<int> world_ranks(MPI_Comm comm, const std::vector<int>& peers);

bool is_intercommunicator(MPI_Comm comm);

}  // namespace ms::c
