// Chooses an all-to-all's algorithm for "auto". Making every rank's steps would take too long, so
// this file reads the busiest rounds off the matrix, and prices them with the cost model.
#include "algorithms.hpp"
#include "cost.hpp"

namespace ms::alltoall {
namespace {

// We assume that each further sender costs a receiver's link 1/64 of its rate, up to a quarter.
constexpr double kIncastShare = 64;
constexpr std::int64_t kWorstIncast = 16;

// Totals what one rank sends, or what it receives.
struct Port {
  Bytes remote = 0, local = 0;
  std::int64_t remote_peers = 0;

  void add(Bytes bytes, bool is_local) {
    (is_local ? local : remote) += bytes;
    remote_peers += static_cast<int>(!is_local && bytes > 0);
  }
};

class Model {
 public:
  Model(const Traffic& traffic, const ms_alltoall_costs& costs)
      : nodes_(traffic.nodes),
        costs_(costs),
        out_(nodes_.ranks()),
        in_(nodes_.ranks()),
        longest_of_shift_(nodes_.ranks()) {
    const int size = nodes_.ranks();
    for (int from = 0; from < size; ++from) {
      for (int to = 0; to < size; ++to) {
        const Bytes bytes = traffic(from, to);
        const bool is_local = nodes_.of(from) == nodes_.of(to);
        out_[from].add(bytes, is_local);
        in_[to].add(bytes, is_local);
        Port& shift = longest_of_shift_[to < from ? to - from + size : to - from];
        Bytes& longest = is_local ? shift.local : shift.remote;
        longest = std::max(longest, bytes);
      }
    }
  }

  // No algorithm is quicker than the busiest node's NICs, plus the latency of its rounds.
  [[nodiscard]] double floor(int rounds) const {
    return seconds(0, 1, busiest_nic_bytes()) + (rounds - 1) * seconds(0, 1, 0);
  }

  [[nodiscard]] double direct() const {
    Port most;
    std::int64_t senders = 1;
    for (int rank = 0; rank < nodes_.ranks(); ++rank) {
      most.local = std::max({most.local, out_[rank].local, in_[rank].local});
      most.remote = std::max({most.remote, out_[rank].remote, in_[rank].remote});
      most.remote_peers = std::max(most.remote_peers, out_[rank].remote_peers);
      senders = std::max(senders, in_[rank].remote_peers);
    }
    const double incast =
        1 + static_cast<double>(std::min(senders - 1, kWorstIncast)) / kIncastShare;
    const double remote = std::max(static_cast<double>(most.remote), busiest_nic_bytes());
    return seconds(static_cast<double>(most.local), most.remote_peers + 1, remote * incast);
  }

  [[nodiscard]] double spread() const {
    double total = 0;
    for (const Port& shift : std::span(longest_of_shift_).subspan(1)) {
      total += seconds(static_cast<double>(shift.local), 1, static_cast<double>(shift.remote));
    }
    return std::max(total, floor(nodes_.ranks() - 1));
  }

  [[nodiscard]] double fast(const FastDecomposition& decomposition) const {
    Bytes bytes = 0, steps = 0, longest_step = 0;
    for (const Bytes stage : decomposition.stages.bytes) {
      bytes += stage;
      steps += decomposition.steps_of(stage);
      longest_step = std::max(longest_step, std::min(stage, decomposition.step_bytes));
    }
    // A rank hands over what exceeds its rails, and most of what it receives has been forwarded.
    Bytes local = 0;
    int widest = 1;
    for (int rank = 0; rank < nodes_.ranks(); ++rank) {
      const int width = nodes_.size(nodes_.of(rank));
      const Bytes forwarded = bytes - bytes / width;
      const auto moved = [&](const Port& port) {
        return port.local + forwarded + std::max<Bytes>(port.remote - bytes, 0);
      };
      local = std::max({local, moved(out_[rank]), moved(in_[rank])});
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

  [[nodiscard]] double busiest_nic_bytes() const {
    Bytes busiest = 0;
    for (const auto* ports : {&out_, &in_}) {
      for (int node = 0; node < nodes_.count(); ++node) {
        Bytes bytes = 0;
        for (const int rank : nodes_.members(node)) bytes += (*ports)[rank].remote;
        busiest = std::max(busiest, bytes / nodes_.size(node));
      }
    }
    return static_cast<double>(busiest) * costs_.nic_sharers;
  }

  const Nodes& nodes_;
  const ms_alltoall_costs& costs_;
  std::vector<Port> out_, in_, longest_of_shift_;
};

}  // namespace

ms_alltoall_algorithm cheapest(const ms_traffic& matrix, const ms_alltoall_options& options,
                               std::optional<FastDecomposition>& decomposition) {
  const std::span node_of(matrix.placement.node_of, matrix.placement.size);
  if (std::ranges::max(node_of) == 0) return MS_ALLTOALL_DIRECT;
  const Traffic traffic(matrix);
  const Model model(traffic, options.costs);
  const double direct = model.direct();
  const double simple = std::min(direct, model.spread());
  const bool has_hope = model.floor(3) < simple;
  if (has_hope && model.fast(decomposition.emplace(traffic, options.step_bytes)) < simple) {
    return MS_ALLTOALL_FAST;
  }
  return simple == direct ? MS_ALLTOALL_DIRECT : MS_ALLTOALL_SPREAD;
}

}  // namespace ms::alltoall
