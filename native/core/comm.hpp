#pragma once

#include <atomic>
#include <memory>
#include <unordered_set>

#include "core/matcher.hpp"

namespace ms {

// A communicator's share of the core: its matcher and its transports.
class Comm {
 public:
  explicit Comm(const ms_comm_config& config);

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] const Mpi& mpi() const { return mpi_; }
  [[nodiscard]] Matcher& matcher() { return matcher_; }
  [[nodiscard]] Routing route(int peer) const;

  // Adds a network, ahead of those that it has.
  void prefer(std::unique_ptr<Transport> network);

  void explain_network(std::string reason, std::string refusal) {
    network_reason_ = std::move(reason);
    fabric_refusal_ = std::move(refusal);
  }

  // Collective; repeat until true.
  bool shut_down();

  std::atomic<std::size_t> open_requests{0};

 private:
  Mpi mpi_;
  int size_;
  std::unordered_set<int> shm_peers_;
  std::unique_ptr<Transport> shm_;
  std::vector<std::unique_ptr<Transport>> networks_;
  std::string network_reason_;
  std::string fabric_refusal_;
  Matcher matcher_;
};

}  // namespace ms
