#include "algorithms.hpp"
#include "cost.hpp"
#include "runtime/guard.hpp"

using namespace ms::alltoall;

namespace {

Matrix sum_by_node(const Nodes& nodes, const ms_traffic& whole, std::vector<Bytes>& cells) {
  cells.resize(static_cast<std::size_t>(nodes.count()) * nodes.count());
  const Matrix sums(cells.data(), nodes.count(), nodes.count());
  for (int node = 0; node < nodes.count(); ++node)
    Traffic(nodes, node, whole).sum_by_node(sums[node]);
  return sums;
}

ms_status describe_stages(Stages (*method)(Matrix), const ms_traffic& traffic, Stages& kept,
                          ms_fast_stages& stages) {
  return ms::guard([&] {
    const Nodes nodes(traffic.placement);
    std::vector<Bytes> cells;
    const Matrix loads = sum_by_node(nodes, traffic, cells);
    divide_among_rails(loads, nodes);
    kept = method(loads);
    stages = {kept.bytes.data(), kept.peers.data(), kept.bytes.size()};
  });
}

ms_alltoall_algorithm write_by_node(const ms_traffic& whole, const ms_alltoall_options& options,
                                    StepWriter& writer) {
  const Nodes nodes(whole.placement);
  std::vector<Bytes> cells, longest;
  Survey survey{sum_by_node(nodes, whole, cells)};
  if (options.algorithm == MS_ALLTOALL_AUTO) {
    longest.resize(2 * static_cast<std::size_t>(nodes.ranks()));
    survey.longest = longest;
    for (int node = 0; node < nodes.count(); ++node) {
      const Traffic traffic(nodes, node, whole);
      survey.peaks.emplace_back(traffic);
      note_shifts(traffic, longest);
    }
  }
  return write_plan(Traffic(nodes, nodes.of(options.rank), whole), survey, options, writer);
}

}  // namespace

ms_status ms_alltoall_make_plan(const ms_traffic* matrix, const ms_alltoall_options* options,
                                ms_alltoall_plan* plan) {
  thread_local Steps steps;
  return ms::guard([&] {
    const auto [placement, counts, stride, unit] = *matrix;
    const int rank = options->rank;
    ms_alltoall_algorithm algorithm = options->algorithm;
    const bool is_one_node = std::ranges::max(std::span(placement.node_of, placement.size)) == 0;
    if (algorithm == MS_ALLTOALL_AUTO && is_one_node) algorithm = MS_ALLTOALL_DIRECT;

    StepWriter writer(steps);
    if (algorithm == MS_ALLTOALL_AUTO || algorithm == MS_ALLTOALL_FAST) {
      algorithm = write_by_node(*matrix, *options, writer);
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
