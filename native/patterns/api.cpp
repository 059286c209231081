#include "algorithms.hpp"
#include "cost.hpp"
#include "runtime/guard.hpp"

using namespace ms::alltoall;

namespace {

ms_status describe_stages(Stages (*method)(Matrix), const ms_traffic& traffic, Stages& kept,
                          ms_fast_stages& stages) {
  return ms::guard([&] {
    kept = method(Traffic(traffic).rail_loads());
    stages = {kept.bytes.data(), kept.peers.data(), kept.bytes.size()};
  });
}

}  // namespace

ms_status ms_alltoall_make_plan(const ms_traffic* matrix, const ms_alltoall_options* options,
                                ms_alltoall_plan* plan) {
  thread_local Steps steps;
  return ms::guard([&] {
    const auto [placement, counts, stride, unit] = *matrix;
    const int rank = options->rank;
    std::optional<FastDecomposition> decomposition;
    ms_alltoall_algorithm algorithm = options->algorithm;
    if (algorithm == MS_ALLTOALL_AUTO) algorithm = cheapest(*matrix, *options, decomposition);

    StepWriter writer(steps);
    if (algorithm == MS_ALLTOALL_FAST) {
      const Traffic traffic(*matrix);
      if (!decomposition) decomposition.emplace(traffic, options->step_bytes);
      write_fast(traffic, *decomposition, rank, writer);
    } else {
      const Blocks blocks{placement.size, rank,   counts + rank * stride,
                          counts + rank,  stride, unit};
      write_shifts(blocks, algorithm == MS_ALLTOALL_SPREAD, writer);
    }
    *plan = {algorithm, steps.data(), steps.size()};
  });
}

ms_status ms_fast_rails(const ms_placement* placement, int rank, uint8_t* is_rail) {
  return ms::guard([&] {
    const Nodes nodes(*placement);
    const int node = nodes.of(rank);
    for (int other = 0; other < nodes.count(); ++other) {
      for (int rail = 0; other != node && rail < nodes.rails(node, other); ++rail) {
        if (nodes.members(node)[nodes.rail_end(node, other, rail)] != rank) continue;
        is_rail[nodes.members(other)[nodes.rail_end(other, node, rail)]] = 1;
      }
    }
  });
}

ms_status ms_fast_decompose(const ms_traffic* traffic, ms_fast_stages* stages) {
  thread_local Stages kept;
  return describe_stages(decompose, *traffic, kept, *stages);
}

ms_status ms_fast_decompose_by_textbook(const ms_traffic* traffic, ms_fast_stages* stages) {
  thread_local Stages kept;
  return describe_stages(decompose_by_textbook, *traffic, kept, *stages);
}

void ms_round_seconds(const ms_machine* machine, const ms_load* loads, size_t count,
                      double* seconds) {
  for (size_t index = 0; index < count; ++index)
    seconds[index] = ms::round_seconds(*machine, loads[index]);
}
