// Chooses an all-to-all's algorithm for "auto". Making every rank's steps would take too long, so
// this file reads the busiest rounds off the nodes' peaks, and prices them with the cost model.
#include <limits>
#include <tuple>
#include <utility>

#include "algorithms.hpp"
#include "cost.hpp"

namespace ms::alltoall {
namespace {

// We assume that each further sender costs a receiver's link 1/64 of its rate, up to a quarter.
constexpr double kIncastShare = 64;
constexpr std::int64_t kWorstIncast = 16;

#if defined(__x86_64__) && defined(__GLIBC__)
#define MS_WIDE_LOOP [[gnu::target_clones("avx2", "default")]]
#else
#define MS_WIDE_LOOP
#endif

// A count is never negative, so its negation has the top bit set unless it is zero.
constexpr std::int64_t is_message(std::int64_t count) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(-count) >> 63);
}

// Returns the sum of the counts, and how many are not zero.
MS_WIDE_LOOP std::pair<std::int64_t, std::int64_t> add_up(const std::int64_t* counts,
                                                          std::int64_t stride, std::int64_t size) {
  std::int64_t sum = 0, messages = 0;
  for (std::int64_t index = 0; index < size; ++index) {
    sum += counts[index * stride];
    messages += is_message(counts[index * stride]);
  }
  return {sum, messages};
}

MS_WIDE_LOOP void raise_to(std::int64_t* most, const std::int64_t* counts, std::int64_t size) {
  for (std::int64_t index = 0; index < size; ++index)
    most[index] = std::max(most[index], counts[index]);
}

// Totals what one rank sends, or what it receives.
struct Port {
  // `line` is the rank's row or its column.
  Port(const Traffic& traffic, const std::int64_t* line, std::int64_t stride) {
    std::tie(remote, remote_peers) = add_up(line, stride, traffic.nodes.ranks());
    for (const int peer : traffic.nodes.members(traffic.node)) {
      local += line[peer * stride];
      remote_peers -= is_message(line[peer * stride]);
    }
    const std::int64_t unit = traffic[0].unit;
    remote = (remote - local) * unit;
    local *= unit;
    if (unit == 0) remote_peers = 0;
  }

  Bytes remote = 0, local = 0;
  std::int64_t remote_peers = 0;
};

class Model {
 public:
  Model(const Nodes& nodes, const Survey& survey, const ms_alltoall_costs& costs)
      : nodes_(nodes), survey_(survey), costs_(costs) {}

  // No algorithm is quicker than the busiest node's NICs, plus the latency of its rounds.
  [[nodiscard]] double floor(int rounds) const {
    return seconds(0, 1, busiest_nic_bytes()) + (rounds - 1) * seconds(0, 1, 0);
  }

  [[nodiscard]] double direct() const {
    const std::int64_t senders = std::max<std::int64_t>(most(&Peaks::remote_senders), 1);
    const double incast =
        1 + static_cast<double>(std::min(senders - 1, kWorstIncast)) / kIncastShare;
    const double remote = std::max(static_cast<double>(most(&Peaks::remote)), busiest_nic_bytes());
    return seconds(static_cast<double>(most(&Peaks::local)), most(&Peaks::remote_receivers) + 1,
                   remote * incast);
  }

  [[nodiscard]] double spread(Bytes unit) const {
    if (survey_.longest.empty()) return std::numeric_limits<double>::infinity();
    const int ranks = nodes_.ranks();
    double total = 0;
    for (int shift = 1; shift < ranks; ++shift) {
      total += seconds(static_cast<double>(unit * survey_.longest[shift]), 1,
                       static_cast<double>(unit * survey_.longest[ranks + shift]));
    }
    return std::max(total, floor(ranks - 1));
  }

  [[nodiscard]] double fast(const FastDecomposition& decomposition) const {
    Bytes bytes = 0, steps = 0, longest_step = 0;
    for (const Stage& stage : decomposition.stages) {
      bytes += stage.bytes;
      steps += decomposition.steps_of(stage.bytes);
      longest_step = std::max(longest_step, std::min(stage.bytes, decomposition.step_bytes));
    }
    // A rank hands over what exceeds its rails, and most of what it receives has been forwarded.
    Bytes local = 0;
    int widest = 1;
    for (int node = 0; node < nodes_.count(); ++node) {
      const Peaks& peaks = survey_.peaks[node];
      const int width = nodes_.size(node);
      const Bytes forwarded = bytes - bytes / width;
      local = std::max(local, forwarded + std::max(peaks.local, peaks.total - bytes));
      widest = std::max(widest, width);
    }
    const auto rounds = static_cast<double>(std::max<Bytes>(steps, 1));
    const double each = seconds(static_cast<double>(local) / rounds, widest,
                                static_cast<double>(bytes) * costs_.nic_sharers / rounds);
    // The network is idle while the first step is balanced, and while the last is redistributed.
    const double exposed = seconds(static_cast<double>(widest > 1 ? longest_step : 0), 0, 0);
    return rounds * each + 2 * (exposed + seconds(0, widest, 0));
  }

 private:
  // Returns the time of one round. `inter_bytes` counts all that passes through the rank's NIC.
  [[nodiscard]] double seconds(double intra_bytes, std::int64_t inter_messages,
                               double inter_bytes) const {
    return round_seconds(costs_.machine, {intra_bytes > 0 ? 1.0 : 0.0, intra_bytes,
                                          static_cast<double>(inter_messages), inter_bytes});
  }

  [[nodiscard]] std::int64_t most(std::int64_t Peaks::* peak) const {
    return std::ranges::max(survey_.peaks, {}, peak).*peak;
  }

  [[nodiscard]] double busiest_nic_bytes() const {
    return static_cast<double>(most(&Peaks::mean_remote)) * costs_.nic_sharers;
  }

  const Nodes& nodes_;
  const Survey& survey_;
  const ms_alltoall_costs& costs_;
};

}  // namespace

Peaks::Peaks(const Traffic& traffic) {
  Bytes sent = 0, received = 0;
  for (const Blocks& blocks : traffic.all()) {
    const Port out(traffic, blocks.row, 1), in(traffic, blocks.column, blocks.stride);
    local = std::max({local, out.local, in.local});
    remote = std::max({remote, out.remote, in.remote});
    total = std::max({total, out.local + out.remote, in.local + in.remote});
    remote_receivers = std::max(remote_receivers, out.remote_peers);
    remote_senders = std::max(remote_senders, in.remote_peers);
    sent += out.remote;
    received += in.remote;
  }
  mean_remote = std::max(sent, received) / std::ssize(traffic.all());
}

void note_shifts(const Traffic& traffic, std::span<Bytes> longest) {
  const int ranks = traffic.nodes.ranks();
  for (const Blocks& blocks : traffic.all()) {
    const auto shift_to = [&](int to) { return to - blocks.rank + (to < blocks.rank ? ranks : 0); };
    // The sender is one of its own neighbours, so the shifts between two of them do not wrap.
    const auto note_remote = [&](int first, int end) {
      if (first < end) raise_to(&longest[ranks + shift_to(first)], blocks.row + first, end - first);
    };
    int next = 0;
    for (const int neighbour : traffic.nodes.members(traffic.node)) {
      note_remote(std::exchange(next, neighbour + 1), neighbour);
      std::int64_t& most = longest[shift_to(neighbour)];
      most = std::max(most, blocks.row[neighbour]);
    }
    note_remote(next, ranks);
  }
}

ms_alltoall_algorithm cheapest(const Traffic& traffic, const Survey& survey,
                               const ms_alltoall_options& options,
                               std::optional<FastDecomposition>& decomposition) {
  if (traffic.nodes.count() == 1) return MS_ALLTOALL_DIRECT;
  const Model model(traffic.nodes, survey, options.costs);
  const double direct = model.direct();
  const double simple = std::min(direct, model.spread(traffic[0].unit));
  if (model.floor(3) < simple) {
    decomposition.emplace(traffic.nodes, traffic.node, survey.sums, options.step_bytes);
    if (model.fast(*decomposition) < simple) return MS_ALLTOALL_FAST;
  }
  return simple == direct ? MS_ALLTOALL_DIRECT : MS_ALLTOALL_SPREAD;
}

ms_alltoall_algorithm write_plan(const Traffic& traffic, const Survey& survey,
                                 const ms_alltoall_options& options, StepWriter& writer) {
  std::optional<FastDecomposition> decomposition;
  ms_alltoall_algorithm algorithm = options.algorithm;
  if (algorithm == MS_ALLTOALL_AUTO) algorithm = cheapest(traffic, survey, options, decomposition);
  if (algorithm != MS_ALLTOALL_FAST) {
    write_shifts(traffic[traffic.nodes.place(options.rank)], algorithm == MS_ALLTOALL_SPREAD,
                 writer);
    return algorithm;
  }
  if (!decomposition)
    decomposition.emplace(traffic.nodes, traffic.node, survey.sums, options.step_bytes);
  write_fast(traffic, *decomposition, options.rank, writer);
  return algorithm;
}

}  // namespace ms::alltoall
