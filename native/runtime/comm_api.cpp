// The C interface of communicators.
#include <algorithm>
#include <numeric>

#include "runtime/guard.hpp"
#include "runtime/router.hpp"
#include "runtime/settings.hpp"
#include "trace/writer.hpp"

using ms::guard;
namespace settings = ms::settings;

extern "C" {

ms_status ms_comm_options_resolve(ms_comm_options* options, const char** statement) {
  return guard([&] {
    settings::check_all();
    std::string transport = options->transport != nullptr ? options->transport : "auto";
    settings::check_choice("TRANSPORT", "transport", transport);
    if (transport == "auto") transport = settings::read("TRANSPORT");
    options->transport = "auto";
    std::string said = ms::text("transport='", transport, "'");
    for (const ms::TransportKind& kind : ms::kTransports) {
      if (kind.name != transport) continue;
      options->transport = kind.name;  // This string outlives the call.
      if (kind.needs == ms::TransportKind::Needs::kNic) said += " on " + settings::read("PROVIDER");
    }
    int& run = options->ranks_per_node;
    if (run == 0)
      run = static_cast<int>(std::min<double>(settings::number("RANKS_PER_NODE"), INT32_MAX));
    if (run != 0) said += ms::text(", ranks_per_node=", run);
    if (const std::string folder = settings::read("TRACE"); !folder.empty()) {
      ms::trace::TraceWriter::get().open(folder, options->world_rank, options->world_size);
      said += ", under MPISTREAM_TRACE";
    }
    *statement = ms::keep(said);
  });
}

ms_status ms_comm_create(const ms_comm_options* options, const ms_group* group, ms_comm** comm) {
  return ms::outside_kernels([&] {
    ms::Node node = ms::Node::survey(*group, options->ranks_per_node);
    std::vector<int> world_ranks(settings::read("TRACE").empty() ? 0 : group->size);
    std::iota(world_ranks.begin(), world_ranks.end(), 0);
    if (group->world_ranks != nullptr)
      std::copy_n(group->world_ranks, world_ranks.size(), world_ranks.begin());
    // Only a communicator of the whole world can align the trace's clocks.
    if (std::ssize(world_ranks) == options->world_size && std::ranges::min(world_ranks) >= 0) {
      const ms::Duration timeout = ms::from_seconds(settings::number("TIMEOUT"));
      ms::trace::TraceWriter::get().align(ms::Mpi(group->mpi), group->rank, group->size, timeout);
    }
    auto made = std::make_unique<ms_comm>(group->mpi, group->rank, group->size,
                                          settings::read("CHECK") == "1", std::move(world_ranks));
    made->router = std::make_unique<ms::Router>(*made, *options, std::move(node));
    *comm = made.release();
  });
}

ms_status ms_comm_connect(ms_comm* comm, int waits_for_node) {
  return guard([&] { return comm->router->connect(waits_for_node != 0); });
}

ms_status ms_comm_check_routes(const ms_comm* comm) {
  return guard([&] { comm->router->check_routes(); });
}

ms_comm_facts ms_comm_describe(const ms_comm* comm) { return comm->router->facts(); }

ms_status ms_fabric_version(const char** version) {
  return guard([&] { *version = ms::keep(ms::libfabric_version()); });
}

ms_status ms_comm_poll(ms_comm* comm) {
  return ms::outside_kernels([&] { comm->matcher().poll(); });
}

ms_status ms_comm_stats(ms_comm* comm, ms_flow* sent, ms_flow* received) {
  return guard([&] {
    for (const auto& [party, flow] : comm->comm_stats().totals()) {
      const int index = party.peer == ms::FlowKey::kLibrary ? comm->size() : party.peer;
      ms_flow* flows = party.is_send ? sent : received;
      flows[index] = ms_flow{flow.bytes, flow.messages, ms::to_seconds(flow.waited)};
    }
  });
}

ms_status ms_comm_leave(ms_comm* comm, uint64_t series, uint64_t calls, const char* why) {
  return guard([&] {
    if (series == MS_SERIES_CALLS) comm->router->leave();
    comm->matcher().depart(series, calls, why);
  });
}

ms_status ms_comm_check_neighbours(ms_comm* comm) {
  return guard([&] { comm->neighbours().check_all(); });
}

ms_status ms_comm_check_leavers(ms_comm* comm, uint64_t series, uint64_t call) {
  return guard([&] { comm->check_leavers(series, call); });
}

ms_status ms_comm_free(ms_comm* comm) {
  ms_gpu_run_deferred_frees();
  const ms_status status = guard([&] {
    const bool has_left = comm->router->leave();
    comm->is_shut_down = comm->is_shut_down || comm->shut_down();
    return has_left && comm->is_shut_down;
  });
  if (status == MS_OK) delete comm;
  return status;
}

void ms_comm_discard(ms_comm* comm) { delete comm; }

}  // extern "C"
