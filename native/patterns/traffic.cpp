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

Traffic::Traffic(const Nodes& nodes, int node, const ms_traffic& whole) : nodes(nodes), node(node) {
  blocks_.reserve(nodes.size(node));
  for (const int rank : nodes.members(node)) {
    blocks_.push_back({nodes.ranks(), rank, whole.counts + rank * whole.stride, whole.counts + rank,
                       whole.stride, whole.unit});
  }
}

Traffic::Traffic(const Nodes& nodes, int node, const std::int64_t* lines, std::int64_t stride,
                 std::int64_t unit)
    : nodes(nodes), node(node) {
  for (const int rank : nodes.members(node)) {
    blocks_.push_back({nodes.ranks(), rank, lines, lines + nodes.ranks(), 1, unit});
    lines += stride;
  }
}

void Traffic::sum_by_node(Bytes* sums) const {
  const int ranks = nodes.ranks();
  std::vector<std::int64_t> to_rank(ranks);
  std::span<const Blocks> senders = blocks_;
  for (; senders.size() >= 4; senders = senders.subspan(4)) {  // four rows for each store
    const std::int64_t *a = senders[0].row, *b = senders[1].row;
    const std::int64_t *c = senders[2].row, *d = senders[3].row;
    for (int to = 0; to < ranks; ++to) to_rank[to] += a[to] + b[to] + c[to] + d[to];
  }
  for (const Blocks& sender : senders) {
    const std::int64_t* row = sender.row;
    for (int to = 0; to < ranks; ++to) to_rank[to] += row[to];
  }
  for (int to = 0; to < nodes.count(); ++to) {
    std::int64_t count = 0;
    for (const int receiver : nodes.members(to)) count += to_rank[receiver];
    sums[to] = to == node ? 0 : count * blocks_.front().unit;
  }
}

void divide_among_rails(Matrix sums, const Nodes& nodes) {
  for (int from = 0; from < sums.size(); ++from) {
    for (int to = 0; to < sums.size(); ++to)
      sums[from][to] = divide_up(sums[from][to], nodes.rails(from, to));
  }
}

Offsets::Offsets(const Blocks& blocks) : input(blocks.size), output(blocks.size) {
  for (int peer = 1; peer < blocks.size; ++peer) {
    input[peer] = input[peer - 1] + blocks.to(peer - 1);
    output[peer] = output[peer - 1] + blocks.from(peer - 1);
  }
}

}  // namespace ms::alltoall
