#pragma once

#include <mutex>

#include "core/comm.hpp"
#include "runtime/nic.hpp"
#include "transport/table.hpp"

namespace ms {

// Decides which transports reach which ranks of a communicator, and opens them. Any thread may
// call it.
class Router {
 public:
  Router(Comm& comm, const ms_comm_options& options, Node node);

  // See ms_comm_connect and ms_comm_check_routes.
  bool connect(bool waits_for_node);
  void check_routes() const;
  [[nodiscard]] ms_comm_facts facts() const;

  // Stops the node's other ranks from waiting for our choice of NIC. Repeat it until it is true.
  bool leave();

 private:
  [[nodiscard]] bool offers(const TransportKind& kind) const;
  [[nodiscard]] std::unique_ptr<Transport> open(const TransportKind& kind);
  void open_all();

  Comm& comm_;
  Node node_;
  std::string transport_, thread_advice_;
  ms_sharing sharing_;
  bool uses_gpu_ipc_;
  bool reaches_all_by_shm_;
  Comm::Routes routes_;  // moved to the communicator once the transports are open

  mutable std::mutex mutex_;
  std::optional<Nic> nic_;
  std::string nic_description_;
  bool is_connected_ = false;
  bool must_recount_ = false;
  std::optional<Error> wrong_nic_;
  std::string shortfall_;  // why some rank cannot be reached
};

}  // namespace ms

struct ms_comm : ms::Comm {
  using Comm::Comm;

  std::unique_ptr<ms::Router> router;
  bool is_shut_down = false;
};
