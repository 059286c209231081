#include "world.hpp"

#include <atomic>
#include <cmath>
#include <optional>

#include "memory.hpp"

namespace ms::c {
namespace {

struct World {
  ms_comm_options options{
      .sysfs = "/sys",
      .thread_advice = "set MPISTREAM_TRANSPORT=proxy, or ask MPI_Init_thread for it"};
  MPI_Comm comm = MPI_COMM_NULL;
  ms_comm* runtime = nullptr;  // null if the settings are bad
  std::optional<Error> bad_settings;
};

std::atomic<World*> the_world{nullptr};

void agree_on_settings(World& world) {
  const char* statement = nullptr;
  const ms_status status = ms_comm_options_resolve(&world.options, &statement);
  if (status != MS_OK) world.bad_settings = core_error(status);
  const Agreement agreement = propose(
      world.comm,
      status != MS_OK ? ms_last_error() : text("mpistream " MPISTREAM_VERSION " with ", statement),
      status != MS_OK);
  poll_until(INFINITY, [&] { return check(ms_agreement_test(agreement.get())); });
  const ms_status verdict = ms_agreement_verdict(agreement.get());
  if (status == MS_OK && verdict != MS_OK) world.bad_settings = core_error(verdict);
}

void create_runtime(World& world) {
  ms_group group{mpi_table(world.comm), world.options.world_rank, world.options.world_size};
  MPI_Comm node = MPI_COMM_NULL;
  check_mpi(
      PMPI_Comm_split_type(world.comm, MPI_COMM_TYPE_SHARED, group.rank, MPI_INFO_NULL, &node));
  check_mpi(PMPI_Comm_rank(node, &group.node_rank));
  check_mpi(PMPI_Comm_size(node, &group.node_size));
  group.node = mpi_table(node).comm;
  check(ms_comm_create(&world.options, &group, &world.runtime));
  check_mpi(PMPI_Comm_free(&node));
}

World& open_world() {
  if (World* world = the_world) return *world;
  throw Error(MPI_ERR_OTHER,
              "MPI is not running, or mpistream did not see it start: call MPI_Init from C or "
              "C++, and link the program with -lmpistream, ahead of any profiler");
}

}  // namespace

void call_at_finalize(MPI_Comm_delete_attr_function* callback) {
  int key = MPI_KEYVAL_INVALID;
  check_mpi(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, callback, &key, nullptr));
  check_mpi(PMPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr));
  check_mpi(PMPI_Comm_free_keyval(&key));
}

Agreement propose(MPI_Comm comm, const std::string& statement, bool has_failed) {
  const ms_mpi mpi = mpi_table(comm);
  int rank = 0;
  check_mpi(PMPI_Comm_rank(MPI_COMM_WORLD, &rank));
  ms_agreement* agreement = nullptr;
  check(ms_agreement_propose(&mpi, rank, has_failed ? MS_ERR_MATCH : MS_OK, statement.c_str(), 0,
                             &agreement));
  return {agreement, ms_agreement_free};
}

void finish_agreements(MPI_Comm comm, double timeout) {
  const ms_mpi mpi = mpi_table(comm);
  const ms_mpi_handle* asked = comm != MPI_COMM_NULL ? &mpi.comm : nullptr;
  if (poll_until(timeout, [&] { return check(ms_agreements_test_all(asked)); })) return;
  throw Error(MPI_ERR_OTHER,
              "some rank has not made a persistent collective that this one has made");
}

void world::open() {
  auto world = std::make_unique<World>();
  check_mpi(PMPI_Comm_dup(MPI_COMM_WORLD, &world->comm));
  check_mpi(PMPI_Comm_set_errhandler(world->comm, MPI_ERRORS_RETURN));
  check_mpi(PMPI_Comm_rank(world->comm, &world->options.world_rank));
  check_mpi(PMPI_Comm_size(world->comm, &world->options.world_size));
  ms_rank_begin(world->options.world_rank, world->options.world_size);
  agree_on_settings(*world);
  if (!world->bad_settings) create_runtime(*world);
  the_world = world.release();
}

void world::check_open() { open_world(); }

ms_comm* world::connected() {
  // Wait for the node's ranks to choose their NICs. Until they have, our share of the trigger slots
  // is underestimated, and a message that finds too few stays on the proxy.
  constexpr double kPatienceSeconds = 2;
  const World& world = open_world();
  if (world.bad_settings) throw Error(*world.bad_settings);
  if (!poll_until(kPatienceSeconds, [&] { return check(ms_comm_connect(world.runtime, 1)); })) {
    check(ms_comm_connect(world.runtime, 0));
  }
  return world.runtime;
}

bool world::shares_node(int rank) {
  const World& world = open_world();
  if (world.runtime == nullptr) return false;
  const int* node_of = ms_comm_describe(world.runtime).node_of;
  return node_of[rank] == node_of[world.options.world_rank];
}

void world::poll() {
  const World* world = the_world;
  if (world != nullptr && world->runtime != nullptr) check(ms_comm_poll(world->runtime));
}

void world::leave() {
  if (ms_comm* runtime = open_world().runtime) {
    check(ms_comm_leave(runtime, MS_SERIES_CALLS, 0, "has called MPI_Finalize"));
  }
}

void world::close() {
  const std::unique_ptr<World> world(the_world.exchange(nullptr));
  if (!world) return;
  // There is no time-out, as MPI_Finalize waits for the slowest rank.
  ms_comm* runtime = world->runtime;
  bool is_freed = runtime == nullptr;
  const auto free = [&] { return is_freed = is_freed || check(ms_comm_free(runtime)); };
  poll_until(INFINITY, [&] { return free() || ms_comm_check_neighbours(runtime) != MS_OK; });
  // A rank that has gone may have been merely the first to finish.
  if (!poll_until(1.0, free)) check(ms_comm_check_neighbours(runtime));
  collect_leases();
  check_mpi(PMPI_Comm_free(&world->comm));
}

}  // namespace ms::c
