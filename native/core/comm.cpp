#include "core/comm.hpp"

#include "base/rank_process.hpp"
#include "trace/recorder.hpp"

namespace ms {

Comm::Comm(const ms_mpi& mpi, int rank, int size, bool checks, std::vector<int> world_ranks)
    : mpi_(mpi),
      rank_(rank),
      size_(size),
      checks_(checks),
      matcher_(mpi_, rank, size),
      world_ranks_(std::move(world_ranks)) {
  for (int& world_rank : world_ranks_) world_rank = world_rank >= 0 ? world_rank : trace::kNobody;
  if (!world_ranks_.empty()) trace::Recorder::turn_on().add(comm_stats_, world_ranks_);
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

void Comm::connect(Routes&& routes) {
  if (mpi_.thread_multiple() && std::ssize(routes.shm_peers) < size_) {
    liveness_probe_ = std::make_unique<LivenessProbe>(mpi_, rank_, size_);
  }
  routes_ = std::move(routes);
  matcher_.adopt_thread();
}

void Comm::check_leavers(std::uint64_t series, std::uint64_t call) {
  matcher_.check_leavers(series, call);
  neighbours_.check_all();
}

Routing Comm::route(int peer) const {
  if (shares_memory_with(peer)) return {{routes_.shm.get()}, "the ranks share a node"};
  Routing routing{{}, routes_.reason, routes_.refusal};
  for (const auto& network : routes_.networks) routing.transports.push_back(network.get());
  return routing;
}

bool Comm::shut_down() {
  if (open_requests_ > 0) return false;
  const bool is_quiet = matcher_.agree_to_close() && (!liveness_probe_ || liveness_probe_->stop());
  bool is_done = is_quiet && matcher_.close();
  for (const auto& network : routes_.networks) is_done &= network->shut_down();
  return is_done;
}

}  // namespace ms
