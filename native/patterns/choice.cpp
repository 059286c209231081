#include "choice.hpp"

namespace ms::alltoall {
namespace {

using Nanoseconds = __int128_t;

// We assume that each further sender costs a receiver's link 1/64 of its rate, up to a quarter.
constexpr Bytes kIncastShare = 64;
constexpr Bytes kWorstIncast = 16;

Nanoseconds time_of(Bytes bytes, std::int64_t rate) { return Nanoseconds{bytes} * 1000 / rate; }

// One direction of one rank.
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

  // No algorithm is quicker than the busiest node's links.
  [[nodiscard]] Nanoseconds floor() const {
    Bytes busiest = 0;
    for (const auto* ports : {&out_, &in_}) {
      for (int node = 0; node < nodes_.count(); ++node) {
        Bytes bytes = 0;
        for (const int rank : nodes_.members(node)) bytes += (*ports)[rank].remote;
        busiest = std::max(busiest, bytes / nodes_.size(node));
      }
    }
    return time_of(busiest, costs_.shared_rate);
  }

  [[nodiscard]] Nanoseconds direct() const {
    Nanoseconds longest = floor();
    std::int64_t peers = 0, senders = 1;
    for (int rank = 0; rank < nodes_.ranks(); ++rank) {
      longest = std::max({longest, time_alone(out_[rank]), time_alone(in_[rank])});
      peers = std::max(peers, out_[rank].remote_peers);
      senders = std::max(senders, in_[rank].remote_peers);
    }
    return costs_.round_ns + Nanoseconds{peers} * costs_.message_ns + longest +
           longest * std::min(senders - 1, kWorstIncast) / kIncastShare;
  }

  [[nodiscard]] Nanoseconds spread() const {
    Nanoseconds total = 0;
    for (const Port& shift : longest_of_shift_) total += time_alone(shift);
    return Nanoseconds{nodes_.ranks() - 1} * costs_.round_ns + std::max(total, floor());
  }

  [[nodiscard]] Nanoseconds fast(const FastDecomposition& decomposition) const {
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
    const Nanoseconds round = costs_.round_ns + (widest - 1) * costs_.message_ns;
    const Bytes exposed = widest > 1 ? 2 * longest_step : 0;  // the first and the last round
    return (steps + 2) * round + time_of(exposed, costs_.local_rate) +
           std::max(time_of(bytes, costs_.shared_rate), time_of(local, costs_.local_rate));
  }

 private:
  [[nodiscard]] Nanoseconds time_alone(const Port& port) const {
    return std::max(time_of(port.remote, costs_.lone_rate), time_of(port.local, costs_.local_rate));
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
  const Nanoseconds direct = model.direct();
  const Nanoseconds simple = std::min(direct, model.spread());
  const bool has_hope = model.floor() + Nanoseconds{3} * options.costs.round_ns < simple;
  if (has_hope && model.fast(decomposition.emplace(traffic, options.step_bytes)) < simple) {
    return MS_ALLTOALL_FAST;
  }
  return simple == direct ? MS_ALLTOALL_DIRECT : MS_ALLTOALL_SPREAD;
}

}  // namespace ms::alltoall
