#pragma once

#include <atomic>
#include <memory>
#include <unordered_set>

#include "core/liveness_probe.hpp"
#include "core/matcher.hpp"
#include "core/neighbours.hpp"
#include "stream/stats.hpp"

namespace ms {

// A communicator's share of the core: its matcher and its transports.
class Comm {
 public:
  explicit Comm(const ms_comm_config& config);
  Comm(const Comm&) = delete;
  Comm& operator=(const Comm&) = delete;
  ~Comm();

  [[nodiscard]] bool shares_memory_with(int peer) const { return shm_peers_.contains(peer); }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] const Mpi& mpi() const { return mpi_; }
  [[nodiscard]] Matcher& matcher() { return matcher_; }
  [[nodiscard]] Neighbours& neighbours() { return neighbours_; }
  [[nodiscard]] CommStats& comm_stats() { return comm_stats_; }
  // Empty unless it is traced.
  [[nodiscard]] const std::vector<int>& world_ranks() const { return world_ranks_; }
  // Null on one node, and below MPI_THREAD_MULTIPLE.
  [[nodiscard]] LivenessProbe* liveness_probe() { return liveness_probe_.get(); }
  [[nodiscard]] bool checks() const { return checks_; }
  [[nodiscard]] Routing route(int peer) const;

  // Adds a network, ahead of those that it has.
  void prefer(std::unique_ptr<Transport> network);

  void explain_network(std::string reason, std::string refusal) {
    network_reason_ = std::move(reason);
    fabric_refusal_ = std::move(refusal);
  }

  // Collective; repeat until true.
  bool shut_down();

  // Throws if it has too many.
  void admit_request();
  void dismiss_request() { --open_requests_; }

 private:
  Mpi mpi_;
  int rank_;
  int size_;
  bool checks_;
  std::atomic<std::size_t> open_requests_{0};
  std::unordered_set<int> shm_peers_;
  std::unique_ptr<Transport> shm_;
  std::vector<std::unique_ptr<Transport>> networks_;
  std::string network_reason_;
  std::string fabric_refusal_;
  Matcher matcher_;
  Neighbours neighbours_;
  CommStats comm_stats_;
  std::vector<int> world_ranks_;
  std::unique_ptr<LivenessProbe> liveness_probe_;
};

}  // namespace ms

struct ms_comm : ms::Comm {
  using Comm::Comm;
};
