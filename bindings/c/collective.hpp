// What all persistent collectives share. If MPI has none of its own, this library supplies them.
#pragma once

#include <functional>

#include "request.hpp"

// These are weak, since only some MPI 3 libraries have them, such as Open MPI 5.
// NOLINTBEGIN(readability-redundant-declaration)
extern "C" {
[[gnu::weak]] decltype(MPI_Barrier_init) PMPI_Barrier_init;
[[gnu::weak]] decltype(MPI_Allreduce_init) PMPI_Allreduce_init;
[[gnu::weak]] decltype(MPI_Alltoall_init) PMPI_Alltoall_init;
[[gnu::weak]] decltype(MPI_Alltoallv_init) PMPI_Alltoallv_init;
[[gnu::weak]] decltype(MPI_Neighbor_allgather_init) PMPI_Neighbor_allgather_init;
[[gnu::weak]] decltype(MPI_Neighbor_allgatherv_init) PMPI_Neighbor_allgatherv_init;
[[gnu::weak]] decltype(MPI_Neighbor_alltoall_init) PMPI_Neighbor_alltoall_init;
[[gnu::weak]] decltype(MPI_Neighbor_alltoallv_init) PMPI_Neighbor_alltoallv_init;
[[gnu::weak]] decltype(MPI_Neighbor_alltoallw_init) PMPI_Neighbor_alltoallw_init;
}
// NOLINTEND(readability-redundant-declaration)

namespace ms::c {

class Collective : public Request {
 protected:
  using Request::Request;

  // Call this once, from the constructor. `bind` reads the arguments, and returns what the ranks
  // must agree on. A rank whose arguments are refused, by us or by MPI with `mpi_code`, still joins
  // the agreement, so that the others fail and do not hang.
  void join(MPI_Comm comm, int mpi_code, const std::function<std::string()>& bind);

  // Returns null for no bytes. The first start must follow `zeroing`, if this sets that stream.
  static std::shared_ptr<Allocation> allocate_scratch(ms_place place, std::int64_t bytes,
                                                      void*& zeroing);

  std::uint64_t sequence_ = 0;
};

// Records the collective that MPI has just made, or has refused with `code`.
template <class Kind, class... Arguments>
int adopt_collective(int code, const MPI_Request* handle, MPI_Comm comm, Arguments... arguments) {
  if (code == MPI_SUCCESS) return adopt<Kind>(code, handle, comm, code, arguments...);
  guard(MPI_COMM_NULL, "making a persistent request", [&] { Kind(comm, code, arguments...); });
  return code;
}

}  // namespace ms::c
