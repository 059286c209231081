// Intercepts the making of persistent all-to-alls.
#include <numeric>

#include "exchange.hpp"

namespace ms::c {
namespace {

// A block that is not piped has a channel of its own, which is faster. But across the network each
// such channel keeps some of the NIC's trigger slots, whereas pipes take turns on a few.
constexpr int kMostRanksUnpipedOnNetwork = 4;
constexpr int kMostRanksUnpipedOnNode = 64;

class Alltoall final : public Exchange {
 public:
  enum Sizes : std::uint8_t { kEqual, kUnequal };

  Alltoall(MPI_Comm comm, int mpi_code, Sizes sizes, bool is_in_place, const Blocks& sent,
           const Blocks& received)
      : Exchange(comm, sizes == kEqual ? "all-to-all" : "all-to-allv") {
    is_in_place_ = is_in_place;
    join(comm, mpi_code, [&]() -> std::string {
      const Blocks& outgoing = is_in_place ? received : sent;
      add_edges(comm, outgoing, received);
      if (sizes == kUnequal) return "an all-to-allv";
      const std::int64_t bytes = outgoing(0).bytes();
      if (const std::int64_t room = received(0).bytes(); room != bytes) {
        throw Error(MPI_ERR_COUNT, "it sends blocks of ", bytes, " bytes, but receives blocks of ",
                    room);
      }
      return text("an all-to-all with blocks of ", bytes, " bytes");
    });
  }

 private:
  // Each rank begins with the rank after it, so that no rank hears from all the others at once.
  void add_edges(MPI_Comm comm, const Blocks& sent, const Blocks& received) {
    int rank = 0;
    int size = 0;
    check_mpi(PMPI_Comm_rank(comm, &rank));
    check_mpi(PMPI_Comm_size(comm, &size));
    std::vector<int> peers(size);
    std::iota(peers.begin(), peers.end(), 0);
    peers = world_ranks(comm, peers);
    const auto edge = [&](const Blocks& blocks, int other) {
      const int most =
          world::shares_node(peers[other]) ? kMostRanksUnpipedOnNode : kMostRanksUnpipedOnNetwork;
      return Edge{blocks(other), peers[other], 0, other != rank && size > most};
    };
    for (int shift = is_in_place_ ? 1 : 0; shift < size; ++shift) {
      sends_.push_back(edge(sent, (rank + shift) % size));
      receives_.push_back(edge(received, (rank + size - shift) % size));
    }
  }
};

}  // namespace

extern "C" {

int MPI_Alltoall_init(const void* sendbuf, int sendcount, MPI_Datatype sendtype, void* recvbuf,
                      int recvcount, MPI_Datatype recvtype, MPI_Comm comm, MPI_Info info,
                      MPI_Request* request) {
  const int code = init_in_mpi(PMPI_Alltoall_init, comm, info, request, sendbuf, sendcount,
                               sendtype, recvbuf, recvcount, recvtype);
  return adopt_collective<Alltoall>(code, request, comm, Alltoall::kEqual, sendbuf == MPI_IN_PLACE,
                                    consecutive_blocks(sendbuf, sendcount, sendtype),
                                    consecutive_blocks(recvbuf, recvcount, recvtype));
}

int MPI_Alltoallv_init(const void* sendbuf, const int sendcounts[], const int sdispls[],
                       MPI_Datatype sendtype, void* recvbuf, const int recvcounts[],
                       const int rdispls[], MPI_Datatype recvtype, MPI_Comm comm, MPI_Info info,
                       MPI_Request* request) {
  const int code = init_in_mpi(PMPI_Alltoallv_init, comm, info, request, sendbuf, sendcounts,
                               sdispls, sendtype, recvbuf, recvcounts, rdispls, recvtype);
  return adopt_collective<Alltoall>(code, request, comm, Alltoall::kUnequal,
                                    sendbuf == MPI_IN_PLACE,
                                    displaced_blocks(sendbuf, sendcounts, sdispls, sendtype),
                                    displaced_blocks(recvbuf, recvcounts, rdispls, recvtype));
}

#if MPI_VERSION >= 4
int MPI_Alltoall_init_c(const void* sendbuf, MPI_Count sendcount, MPI_Datatype sendtype,
                        void* recvbuf, MPI_Count recvcount, MPI_Datatype recvtype, MPI_Comm comm,
                        MPI_Info info, MPI_Request* request) {
  const int code = PMPI_Alltoall_init_c(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype,
                                        comm, info, request);
  return adopt_collective<Alltoall>(code, request, comm, Alltoall::kEqual, sendbuf == MPI_IN_PLACE,
                                    consecutive_blocks(sendbuf, sendcount, sendtype),
                                    consecutive_blocks(recvbuf, recvcount, recvtype));
}

int MPI_Alltoallv_init_c(const void* sendbuf, const MPI_Count sendcounts[],
                         const MPI_Aint sdispls[], MPI_Datatype sendtype, void* recvbuf,
                         const MPI_Count recvcounts[], const MPI_Aint rdispls[],
                         MPI_Datatype recvtype, MPI_Comm comm, MPI_Info info,
                         MPI_Request* request) {
  const int code = PMPI_Alltoallv_init_c(sendbuf, sendcounts, sdispls, sendtype, recvbuf,
                                         recvcounts, rdispls, recvtype, comm, info, request);
  return adopt_collective<Alltoall>(code, request, comm, Alltoall::kUnequal,
                                    sendbuf == MPI_IN_PLACE,
                                    displaced_blocks(sendbuf, sendcounts, sdispls, sendtype),
                                    displaced_blocks(recvbuf, recvcounts, rdispls, recvtype));
}
#endif

}  // extern "C"
}  // namespace ms::c
