#include "traffic.hpp"

#include <numeric>

namespace ms::alltoall {

std::vector<Bytes> Matrix::line_sums() const {
  std::vector<Bytes> sums(2 * static_cast<std::size_t>(size_));
  for (int row = 0; row < size_; ++row) {
    for (int column = 0; column < size_; ++column) {
      sums[row] += (*this)[row][column];
      sums[size_ + column] += (*this)[row][column];
    }
  }
  return sums;
}

Nodes::Nodes(const ms_placement& placement)
    : node_of_(placement.node_of, placement.size),
      firsts_(std::ranges::max(node_of_) + 2),
      members_(placement.size) {
  for (const auto node : node_of_) ++firsts_[node + 1];
  std::partial_sum(firsts_.begin(), firsts_.end(), firsts_.begin());
  std::vector<int> next = firsts_;
  for (int rank = 0; rank < ranks(); ++rank) members_[next[of(rank)]++] = rank;
}

Matrix Traffic::rail_loads() const {
  const int ranks = nodes.ranks();
  Matrix loads(nodes.count());
  std::vector<std::int64_t> to_rank(ranks);
  for (int from = 0; from < nodes.count(); ++from) {
    std::ranges::fill(to_rank, 0);
    auto senders = nodes.members(from);
    for (; senders.size() >= 4; senders = senders.subspan(4)) {  // four rows for each store
      const std::int64_t *a = counts(senders[0]), *b = counts(senders[1]);
      const std::int64_t *c = counts(senders[2]), *d = counts(senders[3]);
      for (int to = 0; to < ranks; ++to) to_rank[to] += a[to] + b[to] + c[to] + d[to];
    }
    for (const int sender : senders) {
      const std::int64_t* row = counts(sender);
      for (int to = 0; to < ranks; ++to) to_rank[to] += row[to];
    }
    for (int to = 0; to < nodes.count(); ++to) {
      if (to == from) continue;
      std::int64_t count = 0;
      for (const int receiver : nodes.members(to)) count += to_rank[receiver];
      loads[from][to] = divide_up(count * traffic_.unit, nodes.rails(from, to));
    }
  }
  return loads;
}

Offsets::Offsets(const Traffic& traffic, int rank)
    : input(traffic.nodes.ranks()), output(traffic.nodes.ranks()) {
  for (int peer = 1; peer < traffic.nodes.ranks(); ++peer) {
    input[peer] = input[peer - 1] + traffic(rank, peer - 1);
    output[peer] = output[peer - 1] + traffic(peer - 1, rank);
  }
}

}  // namespace ms::alltoall
