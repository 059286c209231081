// The plain-MPI halo: StreamHalo's kernels and messages, with the host between them.
// On a GPU it needs an MPI that takes device pointers.
#pragma once

#include <vector>

#include "halo_packer.hpp"

namespace mpistream {

template <class Space, class Value>
class MpiHalo {
 public:
  template <class View>
  MpiHalo(const Space& space, MPI_Comm cart, const View& like, const HaloOptions& options = {})
      : space_(space),
        cart_(cart),
        packer_(space, cart, Shape::of(like), options),
        outgoing_("outgoing", packer_.buffer_size),
        incoming_("incoming", packer_.buffer_size),
        requests_(2 * packer_.slots.size()) {}

  template <class... Views>
  void enqueueGather(const Views&... views) {
    const auto fields = packer_.fieldsOf(views...);
    packer_.gather_pack.launch(outgoing_.data(), fields);
    if (requests_.empty()) return;
    space_.fence();  // the send buffer is full, and the last unpacking is done with the other
    MPI_Request* request = requests_.data();
    for (const auto& [peer, offset, bytes] : packer_.slots) {
      MPI_Irecv(incoming_.data() + offset, bytes, MPI_BYTE, peer, 0, cart_, request++);
    }
    for (const auto& [peer, offset, bytes] : packer_.slots) {
      MPI_Isend(outgoing_.data() + offset, bytes, MPI_BYTE, peer, 0, cart_, request++);
    }
    MPI_Waitall(requests_.size(), requests_.data(), MPI_STATUSES_IGNORE);
    packer_.gather_unpack.launch(incoming_.data(), fields);
  }

  void fence() { space_.fence(); }

 private:
  Space space_;
  MPI_Comm cart_;
  HaloPacker<Space, Value> packer_;
  Kokkos::View<Value*, typename Space::memory_space> outgoing_, incoming_;
  std::vector<MPI_Request> requests_;
};

}  // namespace mpistream
