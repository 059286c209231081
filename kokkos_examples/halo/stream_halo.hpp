// A halo exchange over Kokkos views, in the stream of an execution space instance.
#pragma once

#include <array>
#include <vector>

#include "halo_packer.hpp"
#include "space_queue.hpp"

namespace mpistream {

// An exchange is four operations in the stream: pack, start, wait and unpack. It sends one message
// to each neighbouring rank, with no handshake. That is safe because two receive buffers take
// turns: a rank that begins exchange n + 2 has had message n + 1 from every peer, and each peer
// sent that after unpacking message n.
template <class Space, class Value>
class StreamHalo {
 public:
  // Collective over the Cartesian communicator. `like` is this rank's block with its ghost cells;
  // the halo then serves any views of the same extents and strides.
  template <class View>
  StreamHalo(const Space& space, MPI_Comm cart, const View& like, const HaloOptions& options = {})
      : packer_(space, cart, Shape::of(like), options),
        queue_(space),
        outgoing_(queue_.template allocate<Value>(packer_.buffer_size)),
        incoming_(queue_.template allocate<Value>(2 * packer_.buffer_size)),
        turns_(cart) {
    for (int turn = 0; turn < 2; ++turn) {
      std::vector<MPI_Request>& requests = turns_.requests[turn];
      for (const auto& [peer, offset, bytes] : packer_.slots) {
        check(MPI_Rsend_init(outgoing_.get() + offset, bytes, MPI_BYTE, peer, turn, turns_.comm,
                             &requests.emplace_back(MPI_REQUEST_NULL)));
      }
      for (const auto& [peer, offset, bytes] : packer_.slots) {
        check(MPI_Recv_init(incoming(turn) + offset, bytes, MPI_BYTE, peer, turn, turns_.comm,
                            &requests.emplace_back(MPI_REQUEST_NULL)));
      }
      check(MPI_Matchall(requests.size(), requests.data()));
    }
  }

  // Collective. The last kernel may still be reading the buffers and tables.
  ~StreamHalo() {
    try {
      fence();
    } catch (const std::runtime_error&) {  // the queue has failed, and has released the stream
    }
  }

  // Copies the neighbours' owned cells into the ghost cells.
  template <class... Views>
  void enqueueGather(const Views&... views) {
    const auto fields = packer_.fieldsOf(views...);
    packer_.gather_pack.launch(outgoing_.get(), fields);
    packer_.gather_unpack.launch(transfer(), fields);
  }

  // Combines the ghost cells into the cells that they mirror, and leaves them as they are.
  template <class Combine = Sum, class... Views>
  void enqueueScatter(const Views&... views) {
    const auto fields = packer_.fieldsOf(views...);
    packer_.scatter_pack.launch(outgoing_.get(), fields);
    packer_.scatter_unpack.template launch<Combine>(transfer(), fields);
  }

  // The host waits for the exchanges and kernels so far.
  void fence() { queue_.fence(); }

 private:
  // The requests of both turns, on a communicator where they meet no others.
  struct Turns {
    explicit Turns(MPI_Comm cart) { check(MPI_Comm_dup(cart, &comm)); }
    Turns(const Turns&) = delete;
    Turns& operator=(const Turns&) = delete;
    ~Turns() {
      for (std::vector<MPI_Request>& turn : requests) {
        for (MPI_Request& request : turn) {
          if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
        }
      }
      MPI_Comm_free(&comm);
    }

    MPI_Comm comm = MPI_COMM_NULL;
    std::array<std::vector<MPI_Request>, 2> requests;
  };

  Value* incoming(int turn) const { return incoming_.get() + turn * packer_.buffer_size; }

  // Returns the buffer that the messages arrive in.
  Value* transfer() {
    turn_ = 1 - turn_;
    std::vector<MPI_Request>& requests = turns_.requests[turn_];
    if (!requests.empty()) queue_.enqueue(requests.size(), requests.data());
    return incoming(turn_);
  }

  HaloPacker<Space, Value> packer_;
  SpaceQueue<Space> queue_;
  DirectBuffer<Value> outgoing_, incoming_;
  Turns turns_;
  int turn_ = 0;
};

template <class Space, class View>
StreamHalo(const Space&, MPI_Comm, const View&, const HaloOptions& = {})
    -> StreamHalo<Space, typename View::non_const_value_type>;

}  // namespace mpistream
