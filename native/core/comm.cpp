#include "core/comm.hpp"

#include "transport/shm.hpp"

namespace ms {

Comm::Comm(const ms_comm_config& config)
    : mpi_(config.mpi),
      size_(config.size),
      shm_peers_(config.shm_peers, config.shm_peers + config.shm_peer_count),
      shm_(make_shm_transport()),
      matcher_(mpi_, config.rank) {}

Routing Comm::route(int peer) const {
  if (shm_peers_.contains(peer)) return {{shm_.get()}, "the ranks share a node"};
  return {{}, "shm cannot reach another node"};
}

bool Comm::shut_down() { return open_requests == 0 && matcher_.shut_down(); }

}  // namespace ms
