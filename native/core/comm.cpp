#include "core/comm.hpp"

#include "transport/proxy.hpp"
#include "transport/shm.hpp"

namespace ms {

Comm::Comm(const ms_comm_config& config)
    : mpi_(config.mpi),
      size_(config.size),
      shm_peers_(config.shm_peers, config.shm_peers + config.shm_peer_count),
      shm_(make_shm_transport(config.uses_gpu_ipc != 0)),
      matcher_(mpi_, config.rank) {
  if (config.uses_proxy != 0) prefer(make_proxy_transport(mpi_));
}

void Comm::prefer(std::unique_ptr<Transport> network) {
  networks_.insert(networks_.begin(), std::move(network));
}

Routing Comm::route(int peer) const {
  if (shm_peers_.contains(peer)) return {{shm_.get()}, "the ranks share a node"};
  Routing routing{{}, network_reason_, fabric_refusal_};
  for (const auto& network : networks_) routing.transports.push_back(network.get());
  return routing;
}

bool Comm::shut_down() {
  if (open_requests > 0) return false;
  bool is_done = matcher_.shut_down();
  for (const auto& network : networks_) is_done &= network->shut_down();
  return is_done;
}

}  // namespace ms
