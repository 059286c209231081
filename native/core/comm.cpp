#include "core/comm.hpp"

#include "base/rank_process.hpp"
#include "trace/recorder.hpp"
#include "transport/proxy/proxy.hpp"
#include "transport/shm/shm.hpp"

namespace ms {

Comm::Comm(const ms_comm_config& config)
    : mpi_(config.mpi),
      rank_(config.rank),
      size_(config.size),
      checks_(config.checks != 0),
      shm_peers_(config.shm_peers, config.shm_peers + config.shm_peer_count),
      shm_(make_shm_transport(config.uses_gpu_ipc != 0)),
      matcher_(mpi_, config.rank, config.size) {
  if (config.uses_proxy != 0) prefer(make_proxy_transport(mpi_, config.sharing));
  if (mpi_.thread_multiple() && std::ssize(shm_peers_) < size_) {
    liveness_probe_ = std::make_unique<LivenessProbe>(mpi_, config.rank, size_);
  }
  if (config.world_ranks == nullptr) return;
  for (const int rank : std::span(config.world_ranks, size_)) {
    world_ranks_.push_back(rank >= 0 ? rank : trace::kNobody);
  }
  trace::Recorder::turn_on().add(comm_stats_, world_ranks_);
}

Comm::~Comm() {
  if (!world_ranks_.empty()) trace::Recorder::get()->remove(comm_stats_);
}

void Comm::admit_request() {
  rank_process::refuse_in_child();
  constexpr std::size_t kMostRequests = std::size_t{1} << 14;  // within the usual vm.max_map_count
  if (++open_requests_ <= kMostRequests) return;
  dismiss_request();
  throw Error(MS_ERR_USAGE, "a communicator may have at most ", kMostRequests,
              " requests at once; free those that are finished with");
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
  if (open_requests_ > 0) return false;
  const bool is_quiet = matcher_.agree_to_close() && (!liveness_probe_ || liveness_probe_->stop());
  bool is_done = is_quiet && matcher_.close();
  for (const auto& network : networks_) is_done &= network->shut_down();
  return is_done;
}

}  // namespace ms
