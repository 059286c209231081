#include "runtime/router.hpp"

#include "runtime/settings.hpp"

namespace ms {

using Needs = TransportKind::Needs;

Router::Router(Comm& comm, const ms_comm_options& options, Node node)
    : comm_(comm),
      node_(std::move(node)),
      transport_(options.transport),
      thread_advice_(options.thread_advice),
      sharing_(options.sharing),
      uses_gpu_ipc_(settings::read("GPU_IPC") == "1") {
  // A network that the user names carries everything, except within nodes that the user declared.
  const int run = options.ranks_per_node;
  const bool is_all_network = transport_ != "auto" && transport_ != "shm" && run <= 1;
  for (const auto& [rank, memory] : node_.members) {
    if (!node_.obstacle.empty()) break;
    comm.neighbours().add(rank, memory);
    if (!is_all_network && node_.labels[rank] == node_.labels[comm.rank()]) {
      routes_.shm_peers.insert(rank);
    }
  }
  reaches_all_by_shm_ = std::ssize(routes_.shm_peers) == comm.size();
  routes_.reason = is_all_network ? "it was asked for" : node_.obstacle;
  if (routes_.reason.empty()) {
    routes_.reason = "the ranks are on different nodes";
    if (run != 0) routes_.reason += text(" (ranks_per_node=", run, ")");
  }
  for (const TransportKind& kind : kTransports) {
    if (kind.needs == Needs::kNic && offers(kind))
      nic_.emplace(comm.mpi(), node_, options, comm.size());
  }
}

bool Router::offers(const TransportKind& kind) const {
  return transport_ == kind.name || (transport_ == "auto" && !reaches_all_by_shm_);
}

bool Router::connect(bool waits_for_node) {
  const std::scoped_lock lock(mutex_);
  if (must_recount_ && nic_) {
    must_recount_ = !nic_->test();
    recount_ranks_on_nic(nic_->options());
  } else if (!is_connected_) {
    if (nic_) nic_->choose();
    const bool is_unsure = nic_ && nic_->is_chosen() && !nic_->test();
    if (is_unsure && waits_for_node) return false;
    open_all();
    is_connected_ = true;
    must_recount_ = is_unsure && !nic_description_.empty();
  }
  if (wrong_nic_) throw Error(*wrong_nic_);
  return true;
}

std::unique_ptr<Transport> Router::open(const TransportKind& kind) {
  if (kind.needs == Needs::kThreads && !comm_.mpi().thread_multiple()) {
    throw Error(MS_ERR_TRANSPORT, "the ", kind.name,
                " needs MPI_THREAD_MULTIPLE, and MPI was started with less; ", thread_advice_);
  }
  const bool uses_nic = kind.needs == Needs::kNic && nic_;
  auto transport = kind.make(
      {comm_.mpi(), sharing_, uses_gpu_ipc_, uses_nic ? nic_->options() : FabricOptions{}});
  if (uses_nic) nic_description_ = transport->describe();
  return transport;
}

void Router::open_all() {
  routes_.networks.clear();  // An earlier attempt may have failed after opening them.
  std::string failure = text("the shm transport cannot reach every rank, as ", routes_.reason,
                             "; use transport='auto'");
  for (const TransportKind& kind : kTransports) {
    try {
      if (kind.needs == Needs::kSharedMemory) {
        routes_.shm = open(kind);
      } else if (offers(kind)) {
        routes_.networks.push_back(open(kind));
      }
    } catch (const Error& error) {
      failure = text("the ", kind.name, " transport is unavailable: ", error.what());
      // A NIC that is wrongly named must not pass for a machine that has none.
      if (error.status() == MS_ERR_NO_SUCH_NIC) wrong_nic_.emplace(error.status(), failure);
      if (kind.needs == Needs::kNic)
        routes_.refusal = text("there is no Slingshot: ", error.what());
    }
  }
  const bool needs_network = !reaches_all_by_shm_ || (transport_ != "auto" && transport_ != "shm");
  if (needs_network && routes_.networks.empty()) shortfall_ = routes_.reason = failure;
  comm_.connect(std::move(routes_));
}

void Router::check_routes() const {
  if (!shortfall_.empty()) throw Error(MS_ERR_TRANSPORT, shortfall_);
}

ms_comm_facts Router::facts() const {
  const std::scoped_lock lock(mutex_);
  return {.node_of = node_.labels.data(),
          .is_one_host = std::ssize(node_.members) == comm_.size() && node_.obstacle.empty(),
          .home = reaches_all_by_shm_ ? &node_.members.front().memory : nullptr,
          .nic = nic_description_.c_str()};
}

bool Router::leave() {
  const std::scoped_lock lock(mutex_);
  if (!nic_) return true;
  nic_->announce();
  return nic_->test();
}

}  // namespace ms
