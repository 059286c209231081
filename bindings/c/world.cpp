#include "world.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <utility>

#include "agreement.hpp"
#include "memory.hpp"
#include "mpi_table.hpp"
#include "waiting.hpp"

namespace ms::c {
namespace {

// Opens the next rank's shared memory, which containers may forbid.
bool can_reach_neighbour(MPI_Comm node, int rank, int size, ms_memory_name& own) {
  ms_memory_name next{};
  const bool has_own = ms_memory_own_name(&own) == MS_OK;
  check_mpi(PMPI_Sendrecv(&own, sizeof own, MPI_BYTE, (rank + size - 1) % size, 0, &next,
                          sizeof next, MPI_BYTE, (rank + 1) % size, 0, node, MPI_STATUS_IGNORE));
  return has_own && (next.pid == 0 || ms_memory_try_open(&next) == MS_OK);
}

}  // namespace

void World::open() { instance = new World; }

World::World() {
  int level = MPI_THREAD_SINGLE;
  check_mpi(PMPI_Query_thread(&level));
  is_thread_multiple_ = level == MPI_THREAD_MULTIPLE;
  check_mpi(PMPI_Comm_dup(MPI_COMM_WORLD, &comm_));
  check_mpi(PMPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN));
  check_mpi(PMPI_Comm_rank(comm_, &rank_));
  check_mpi(PMPI_Comm_size(comm_, &size_));
  ms_rank_begin(rank_, size_);
  agree_on_settings();
  survey_node();
  if (is_traced()) {
    const ms_mpi table = mpi_table(comm_, is_thread_multiple_);
    check(ms_trace_align(&table, rank_, size_, timeout()));
  }
}

void World::agree_on_settings() {
  try {
    settings_ = Settings::read();
    if (is_traced()) check(ms_trace_open(settings_.trace.c_str(), rank_, size_), MPI_ERR_ARG);
  } catch (const Error& error) {
    bad_settings_ = error;
  }
  const auto agreement =
      Agreement::propose(comm_, bad_settings_ ? bad_settings_->what() : settings_.statement(),
                         bad_settings_.has_value());
  poll_until(INFINITY, [&] { return agreement->has_arrived(); });
  if (!bad_settings_) bad_settings_ = agreement->objection();
}

void World::survey_node() {
  struct Member {
    int rank;
    ms_memory_name name;
    std::array<char, 200> obstacle;
  };
  MPI_Comm node = MPI_COMM_NULL;
  int size = 0;
  check_mpi(PMPI_Comm_split_type(comm_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &node));
  check_mpi(PMPI_Comm_rank(node, &local_rank_));
  check_mpi(PMPI_Comm_size(node, &size));

  Member own{rank_, {}, {}};
  if (!can_reach_neighbour(node, local_rank_, size, own.name)) {
    std::snprintf(own.obstacle.data(), own.obstacle.size(), "%s", ms_last_error());
  }
  std::vector<Member> members(size);
  check_mpi(PMPI_Allgather(&own, sizeof own, MPI_BYTE, members.data(), sizeof own, MPI_BYTE, node));
  check_mpi(PMPI_Comm_free(&node));
  for (const Member& member : members) {
    node_ranks_.push_back(member.rank);
    node_names_.push_back(member.name);
    if (member.obstacle[0] == '\0' || !shm_obstacle_.empty()) continue;
    shm_obstacle_ =
        text("rank ", member.rank, " cannot use shared memory: ", member.obstacle.data());
  }
}

World& World::get() {
  if (World* world = instance) return *world;
  throw Error(MPI_ERR_OTHER,
              "MPI is not running, or mpistream did not see it start: call MPI_Init from C or "
              "C++, and link the program with -lmpistream, ahead of any profiler");
}

bool World::shares_node(int rank) const {
  const int run = settings_.ranks_per_node;
  return std::ranges::binary_search(node_ranks_, rank) && (run == 0 || rank / run == rank_ / run);
}

ms_comm* World::core() {
  const std::scoped_lock lock(mutex_);
  if (!bad_settings_ && core_ == nullptr) connect();
  if (bad_settings_) throw Error(*bad_settings_);
  if (!knows_sharers_) recount_sharers();
  return core_;
}

void World::poll() {
  const World* world = instance;
  if (world != nullptr && world->core_ != nullptr) check(ms_comm_poll(world->core_));
}

void World::create_core(const std::vector<int>& shm_peers, bool uses_proxy) {
  std::vector<int> ranks(is_traced() ? size_ : 0);
  std::iota(ranks.begin(), ranks.end(), 0);
  const ms_comm_config config{.mpi = mpi_table(comm_, is_thread_multiple_),
                              .rank = rank_,
                              .size = size_,
                              .shm_peers = shm_peers.data(),
                              .shm_peer_count = shm_peers.size(),
                              .uses_gpu_ipc = settings_.uses_gpu_ipc ? 1 : 0,
                              .uses_proxy = uses_proxy ? 1 : 0,
                              .checks = settings_.checks ? 1 : 0,
                              .world_ranks = is_traced() ? ranks.data() : nullptr};
  ms_comm* core = nullptr;
  check(ms_comm_create(&config, &core));
  core_ = core;
  for (std::size_t index = 0; shm_obstacle_.empty() && index < node_ranks_.size(); ++index) {
    check(ms_comm_add_neighbour(core, node_ranks_[index], &node_names_[index]));
  }
}

// A network that is named carries everything, except within nodes that the user declared.
std::vector<int> World::shm_peers(std::string& why_no_more) const {
  const int run = settings_.ranks_per_node;
  const bool is_named = settings_.transport == "ofi" || settings_.transport == "proxy";
  why_no_more = is_named && run <= 1 ? "it was asked for" : shm_obstacle_;
  if (!why_no_more.empty()) return {};

  why_no_more = "the ranks are on different nodes";
  std::vector<int> peers = node_ranks_;
  if (run != 0) {
    why_no_more += text(" (MPISTREAM_RANKS_PER_NODE=", run, ")");
    std::erase_if(peers, [&](int peer) { return peer / run != rank_ / run; });
  }
  return peers;
}

// This is local, so a missing network is not raised here. It goes into this rank's offers, and
// fails both ends of each match that needs it.
void World::connect() {
  const std::string& transport = settings_.transport;
  std::string reason;
  const std::vector<int> peers = shm_peers(reason);
  const bool chooses_network = transport == "auto" && std::cmp_less(peers.size(), size_);
  const bool wants_proxy = transport == "proxy" || chooses_network;
  create_core(peers, wants_proxy && is_thread_multiple_);

  std::string refusal;
  bool has_fabric = false;
  if (transport == "ofi" || chooses_network) {
    try {
      add_fabric();
      has_fabric = true;
    } catch (const Error& error) {
      refusal = text(chooses_network ? "there is no Slingshot: " : "", error.what());
      // A NIC that is wrongly named must not pass for a machine that has none.
      if (refusal.find("MPISTREAM_NIC") != std::string::npos) bad_settings_ = error;
    }
  }
  announce_nic("");
  if (transport == "shm") {
    reason = "the shm transport cannot reach it, as " + reason;
  } else if (transport == "ofi" && !has_fabric) {
    reason = "the ofi transport is unavailable: " + refusal;
  } else if (wants_proxy && !is_thread_multiple_ && !has_fabric) {
    reason =
        "the proxy needs MPI_THREAD_MULTIPLE; set MPISTREAM_TRANSPORT=proxy, or ask "
        "MPI_Init_thread for it";
  }
  check(ms_comm_explain_network(core_, reason.c_str(), refusal.c_str()));
}

ms_fabric_options World::fabric_options() const {
  return {.provider = settings_.provider.c_str(),
          .traffic_class = settings_.traffic_class.c_str(),
          .sysfs = "/sys",
          .gpu_pci_address = "",
          .local_rank = local_rank_,
          .is_one_host = std::cmp_equal(node_ranks_.size(), size_) ? 1 : 0,
          .nic = nic_.c_str(),
          .ranks_on_nic = sharers_ ? sharers_->count() : 1};
}

void World::add_fabric() {
  // A message that finds too few slots stays on the proxy, so the other ranks are worth a wait.
  constexpr double kPatienceSeconds = 2;
  ms_place place{};
  const char* answer = nullptr;
  check(ms_gpu_current(&place, &answer));
  const std::string gpu = answer;
  ms_fabric_options options = fabric_options();
  options.gpu_pci_address = gpu.c_str();
  const std::vector<std::string>& named = settings_.nics;
  if (named.empty()) check(ms_fabric_choose_nic(&options, &answer));
  nic_ = named.empty() ? answer : named[local_rank_ % named.size()];

  announce_nic(nic_);
  const bool are_known = poll_until(kPatienceSeconds, [&] { return sharers_ && sharers_->test(); });
  options = fabric_options();
  check(ms_comm_add_fabric(core_, &options, &answer));
  knows_sharers_ = are_known;
}

// Every rank does so once, at the latest as it leaves.
void World::announce_nic(std::string_view nic) {
  if (sharers_) return;
  std::vector<int> others = node_ranks_;
  std::erase(others, rank_);
  sharers_.emplace(comm_, others, nic);
}

void World::recount_sharers() {
  knows_sharers_ = sharers_ && sharers_->test();
  const ms_fabric_options options = fabric_options();
  check(ms_fabric_recount(&options));
}

void World::leave() {
  World& world = get();
  if (world.core_ == nullptr) world.create_core({}, false);  // a peer may have written to us
  world.announce_nic("");
  check(ms_comm_leave(world.core_, MS_SERIES_CALLS, 0, "has called MPI_Finalize"));
}

void World::close() {
  const std::unique_ptr<World> world(instance.exchange(nullptr));
  if (!world || world->core_ == nullptr) return;
  // With no time-out, as MPI_Finalize waits for the slowest rank.
  ms_comm* core = world->core_;
  bool is_freed = false;
  const auto free = [&] { return is_freed = check(ms_comm_free(core)); };
  poll_until(INFINITY, [&] { return free() || ms_comm_check_neighbours(core) != MS_OK; });
  // A rank that has gone may have been merely the first to finish.
  if (!is_freed && !poll_until(1.0, free)) check(ms_comm_check_neighbours(core));
  // All have told us by now, as that comes before their part in the above.
  poll_until(1.0, [&] { return !world->sharers_ || world->sharers_->test(); });
  collect_leases();
  check_mpi(PMPI_Comm_free(&world->comm_));
}

}  // namespace ms::c
