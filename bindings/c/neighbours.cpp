// Intercepts the making of persistent neighbour collectives.
#include "exchange.hpp"

namespace ms::c {
namespace {

// A rank's neighbours, in the order of their blocks.
struct Neighbours {
  std::vector<int> sources, destinations;
};

Neighbours on_grid(MPI_Comm comm) {
  int axes = 0;
  check_mpi(PMPI_Cartdim_get(comm, &axes));
  std::vector<int> ranks;
  for (int axis = 0; axis < axes; ++axis) {
    int below = 0;
    int above = 0;
    check_mpi(PMPI_Cart_shift(comm, axis, 1, &below, &above));
    ranks.insert(ranks.end(), {below, above});
  }
  return {ranks, ranks};
}

Neighbours on_graph(MPI_Comm comm) {
  int rank = 0;
  int degree = 0;
  check_mpi(PMPI_Comm_rank(comm, &rank));
  check_mpi(PMPI_Graph_neighbors_count(comm, rank, &degree));
  std::vector<int> ranks(degree);
  if (degree > 0) check_mpi(PMPI_Graph_neighbors(comm, rank, degree, ranks.data()));
  return {ranks, ranks};
}

Neighbours on_distributed_graph(MPI_Comm comm) {
  int in = 0;
  int out = 0;
  int is_weighted = 0;
  check_mpi(PMPI_Dist_graph_neighbors_count(comm, &in, &out, &is_weighted));
  // MPI may refuse a null array even for no neighbours.
  std::vector<int> sources(in + 1);
  std::vector<int> destinations(out + 1);
  std::vector<int> weights(in + out + 2);
  check_mpi(PMPI_Dist_graph_neighbors(comm, in, sources.data(), weights.data(), out,
                                      destinations.data(), &weights[in + 1]));
  sources.pop_back();
  destinations.pop_back();
  return {sources, destinations};
}

Neighbours neighbours_in(MPI_Comm comm, int topology) {
  if (topology == MPI_CART) return on_grid(comm);
  if (topology == MPI_GRAPH) return on_graph(comm);
  if (topology == MPI_DIST_GRAPH) return on_distributed_graph(comm);
  throw Error(MPI_ERR_TOPOLOGY, "its communicator has no topology");
}

class NeighbourExchange final : public Exchange {
 public:
  NeighbourExchange(MPI_Comm comm, int mpi_code, const char* name, const Blocks& sent,
                    const Blocks& received)
      : Exchange(comm, name) {
    join(comm, mpi_code, [&] {
      int topology = MPI_UNDEFINED;
      check_mpi(PMPI_Topo_test(comm, &topology));
      const auto [sources, destinations] = neighbours_in(comm, topology);
      // On a grid, what is sent upward arrives from below, even if both neighbours are one rank.
      // So the tag is the direction of travel. On a graph, repeated edges pair in their order.
      const bool is_grid = topology == MPI_CART;
      sends_ = edges(world_ranks(comm, destinations), sent,
                     [&](int block) { return is_grid ? block : 0; });
      receives_ = edges(world_ranks(comm, sources), received,
                        [&](int block) { return is_grid ? block ^ 1 : 0; });
      return text("a ", name);
    });
  }

 private:
  template <class TagOf>
  static std::vector<Edge> edges(const std::vector<int>& peers, const Blocks& blocks,
                                 TagOf tag_of) {
    std::vector<Edge> edges;
    for (int block = 0; block < std::ssize(peers); ++block) {
      if (peers[block] == MPI_PROC_NULL) continue;
      edges.push_back({blocks(block), peers[block], static_cast<std::uint16_t>(tag_of(block))});
    }
    return edges;
  }
};

}  // namespace

extern "C" {

int MPI_Neighbor_allgather_init(const void* sendbuf, int sendcount, MPI_Datatype sendtype,
                                void* recvbuf, int recvcount, MPI_Datatype recvtype, MPI_Comm comm,
                                MPI_Info info, MPI_Request* request) {
  const int code = init_in_mpi(PMPI_Neighbor_allgather_init, comm, info, request, sendbuf,
                               sendcount, sendtype, recvbuf, recvcount, recvtype);
  return adopt_collective<NeighbourExchange>(code, request, comm, "neighbour all-gather",
                                             same_blocks(sendbuf, sendcount, sendtype),
                                             consecutive_blocks(recvbuf, recvcount, recvtype));
}

int MPI_Neighbor_allgatherv_init(const void* sendbuf, int sendcount, MPI_Datatype sendtype,
                                 void* recvbuf, const int recvcounts[], const int displs[],
                                 MPI_Datatype recvtype, MPI_Comm comm, MPI_Info info,
                                 MPI_Request* request) {
  const int code = init_in_mpi(PMPI_Neighbor_allgatherv_init, comm, info, request, sendbuf,
                               sendcount, sendtype, recvbuf, recvcounts, displs, recvtype);
  return adopt_collective<NeighbourExchange>(
      code, request, comm, "neighbour all-gatherv", same_blocks(sendbuf, sendcount, sendtype),
      displaced_blocks(recvbuf, recvcounts, displs, recvtype));
}

int MPI_Neighbor_alltoall_init(const void* sendbuf, int sendcount, MPI_Datatype sendtype,
                               void* recvbuf, int recvcount, MPI_Datatype recvtype, MPI_Comm comm,
                               MPI_Info info, MPI_Request* request) {
  const int code = init_in_mpi(PMPI_Neighbor_alltoall_init, comm, info, request, sendbuf, sendcount,
                               sendtype, recvbuf, recvcount, recvtype);
  return adopt_collective<NeighbourExchange>(code, request, comm, "neighbour all-to-all",
                                             consecutive_blocks(sendbuf, sendcount, sendtype),
                                             consecutive_blocks(recvbuf, recvcount, recvtype));
}

int MPI_Neighbor_alltoallv_init(const void* sendbuf, const int sendcounts[], const int sdispls[],
                                MPI_Datatype sendtype, void* recvbuf, const int recvcounts[],
                                const int rdispls[], MPI_Datatype recvtype, MPI_Comm comm,
                                MPI_Info info, MPI_Request* request) {
  const int code =
      init_in_mpi(PMPI_Neighbor_alltoallv_init, comm, info, request, sendbuf, sendcounts, sdispls,
                  sendtype, recvbuf, recvcounts, rdispls, recvtype);
  return adopt_collective<NeighbourExchange>(
      code, request, comm, "neighbour all-to-allv",
      displaced_blocks(sendbuf, sendcounts, sdispls, sendtype),
      displaced_blocks(recvbuf, recvcounts, rdispls, recvtype));
}

int MPI_Neighbor_alltoallw_init(const void* sendbuf, const int sendcounts[],
                                const MPI_Aint sdispls[], const MPI_Datatype sendtypes[],
                                void* recvbuf, const int recvcounts[], const MPI_Aint rdispls[],
                                const MPI_Datatype recvtypes[], MPI_Comm comm, MPI_Info info,
                                MPI_Request* request) {
  const int code =
      init_in_mpi(PMPI_Neighbor_alltoallw_init, comm, info, request, sendbuf, sendcounts, sdispls,
                  sendtypes, recvbuf, recvcounts, rdispls, recvtypes);
  return adopt_collective<NeighbourExchange>(code, request, comm, "neighbour all-to-allw",
                                             typed_blocks(sendbuf, sendcounts, sdispls, sendtypes),
                                             typed_blocks(recvbuf, recvcounts, rdispls, recvtypes));
}

#if MPI_VERSION >= 4
int MPI_Neighbor_allgather_init_c(const void* sendbuf, MPI_Count sendcount, MPI_Datatype sendtype,
                                  void* recvbuf, MPI_Count recvcount, MPI_Datatype recvtype,
                                  MPI_Comm comm, MPI_Info info, MPI_Request* request) {
  const int code = PMPI_Neighbor_allgather_init_c(sendbuf, sendcount, sendtype, recvbuf, recvcount,
                                                  recvtype, comm, info, request);
  return adopt_collective<NeighbourExchange>(code, request, comm, "neighbour all-gather",
                                             same_blocks(sendbuf, sendcount, sendtype),
                                             consecutive_blocks(recvbuf, recvcount, recvtype));
}

int MPI_Neighbor_allgatherv_init_c(const void* sendbuf, MPI_Count sendcount, MPI_Datatype sendtype,
                                   void* recvbuf, const MPI_Count recvcounts[],
                                   const MPI_Aint displs[], MPI_Datatype recvtype, MPI_Comm comm,
                                   MPI_Info info, MPI_Request* request) {
  const int code = PMPI_Neighbor_allgatherv_init_c(
      sendbuf, sendcount, sendtype, recvbuf, recvcounts, displs, recvtype, comm, info, request);
  return adopt_collective<NeighbourExchange>(
      code, request, comm, "neighbour all-gatherv", same_blocks(sendbuf, sendcount, sendtype),
      displaced_blocks(recvbuf, recvcounts, displs, recvtype));
}

int MPI_Neighbor_alltoall_init_c(const void* sendbuf, MPI_Count sendcount, MPI_Datatype sendtype,
                                 void* recvbuf, MPI_Count recvcount, MPI_Datatype recvtype,
                                 MPI_Comm comm, MPI_Info info, MPI_Request* request) {
  const int code = PMPI_Neighbor_alltoall_init_c(sendbuf, sendcount, sendtype, recvbuf, recvcount,
                                                 recvtype, comm, info, request);
  return adopt_collective<NeighbourExchange>(code, request, comm, "neighbour all-to-all",
                                             consecutive_blocks(sendbuf, sendcount, sendtype),
                                             consecutive_blocks(recvbuf, recvcount, recvtype));
}

int MPI_Neighbor_alltoallv_init_c(const void* sendbuf, const MPI_Count sendcounts[],
                                  const MPI_Aint sdispls[], MPI_Datatype sendtype, void* recvbuf,
                                  const MPI_Count recvcounts[], const MPI_Aint rdispls[],
                                  MPI_Datatype recvtype, MPI_Comm comm, MPI_Info info,
                                  MPI_Request* request) {
  const int code =
      PMPI_Neighbor_alltoallv_init_c(sendbuf, sendcounts, sdispls, sendtype, recvbuf, recvcounts,
                                     rdispls, recvtype, comm, info, request);
  return adopt_collective<NeighbourExchange>(
      code, request, comm, "neighbour all-to-allv",
      displaced_blocks(sendbuf, sendcounts, sdispls, sendtype),
      displaced_blocks(recvbuf, recvcounts, rdispls, recvtype));
}

int MPI_Neighbor_alltoallw_init_c(const void* sendbuf, const MPI_Count sendcounts[],
                                  const MPI_Aint sdispls[], const MPI_Datatype sendtypes[],
                                  void* recvbuf, const MPI_Count recvcounts[],
                                  const MPI_Aint rdispls[], const MPI_Datatype recvtypes[],
                                  MPI_Comm comm, MPI_Info info, MPI_Request* request) {
  const int code =
      PMPI_Neighbor_alltoallw_init_c(sendbuf, sendcounts, sdispls, sendtypes, recvbuf, recvcounts,
                                     rdispls, recvtypes, comm, info, request);
  return adopt_collective<NeighbourExchange>(code, request, comm, "neighbour all-to-allw",
                                             typed_blocks(sendbuf, sendcounts, sdispls, sendtypes),
                                             typed_blocks(recvbuf, recvcounts, rdispls, recvtypes));
}
#endif

}  // extern "C"
}  // namespace ms::c
