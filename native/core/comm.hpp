#pragma once

#include <atomic>
#include <memory>
#include <unordered_set>

#include "core/liveness_probe.hpp"
#include "core/matcher.hpp"
#include "core/neighbours.hpp"
#include "stream/stats.hpp"

namespace ms {

// Owns a communicator's matcher and transports.
class Comm : NonCopyable {
 public:
  struct Routes {
    std::unordered_set<int> shm_peers;
    std::unique_ptr<Transport> shm;
    std::vector<std::unique_ptr<Transport>> networks;  // best first
    std::string reason;   // why the other ranks get a network, for the user to read
    std::string refusal;  // why a better network is missing
  };

  // `checks` is MPISTREAM_CHECK. `world_ranks` is empty unless the communicator is traced.
  Comm(const ms_mpi& mpi, int rank, int size, bool checks, std::vector<int> world_ranks);
  ~Comm();

  [[nodiscard]] bool shares_memory_with(int peer) const { return routes_.shm_peers.contains(peer); }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] const Mpi& mpi() const { return mpi_; }
  [[nodiscard]] Matcher& matcher() { return matcher_; }
  [[nodiscard]] Neighbours& neighbours() { return neighbours_; }
  [[nodiscard]] CommStats& comm_stats() { return comm_stats_; }
  [[nodiscard]] const std::vector<int>& world_ranks() const { return world_ranks_; }
  // There is no probe on one node, nor below MPI_THREAD_MULTIPLE.
  [[nodiscard]] LivenessProbe* liveness_probe() { return liveness_probe_.get(); }
  [[nodiscard]] bool checks() const { return checks_; }
  [[nodiscard]] Routing route(int peer) const;

  // Call this once, before the first request is made. If it throws, `routes` is left as it was.
  void connect(Routes&& routes);

  // Throws if a rank has died or failed, or has left the series before that call.
  void check_leavers(std::uint64_t series, std::uint64_t call);

  // This is collective. Repeat it until it returns true.
  bool shut_down();

  // Throws if the communicator has too many requests.
  void admit_request();
  void dismiss_request() { --open_requests_; }

 private:
  Mpi mpi_;
  int rank_;
  int size_;
  bool checks_;
  std::atomic<std::size_t> open_requests_{0};
  Routes routes_;
  Matcher matcher_;
  Neighbours neighbours_;
  CommStats comm_stats_;
  std::vector<int> world_ranks_;
  std::unique_ptr<LivenessProbe> liveness_probe_;
};

}  // namespace ms
