// Describes an all-to-all: how many bytes each rank sends to each other, and through which NICs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "mpistream_alltoall.h"

namespace ms::alltoall {

using Bytes = std::int64_t;

constexpr Bytes divide_up(Bytes bytes, Bytes parts) {
  return bytes == 0 ? 0 : (bytes - 1) / parts + 1;
}
constexpr Bytes round_up(Bytes bytes, Bytes grain) { return divide_up(bytes, grain) * grain; }

// A square matrix of bytes, with a row for each sending node and a column for each receiving one.
class Matrix {
 public:
  explicit Matrix(int size) : size_(size), cells_(static_cast<std::size_t>(size) * size) {}

  [[nodiscard]] int size() const { return size_; }
  Bytes* operator[](int row) { return &cells_[static_cast<std::size_t>(row) * size_]; }
  const Bytes* operator[](int row) const { return &cells_[static_cast<std::size_t>(row) * size_]; }
  std::span<Bytes> cells() { return cells_; }

  // The sums of the rows, then those of the columns.
  [[nodiscard]] std::vector<Bytes> line_sums() const;
  [[nodiscard]] Bytes largest_line() const { return std::ranges::max(line_sums()); }

 private:
  int size_;
  std::vector<Bytes> cells_;
};

// A rail is a pair of ranks, on two nodes, that carries traffic between them. Two nodes have one
// rail for each rank of the smaller. A rank's place is its index in its node.
class Nodes {
 public:
  explicit Nodes(const ms_placement& placement);

  [[nodiscard]] int count() const { return static_cast<int>(firsts_.size()) - 1; }
  [[nodiscard]] int ranks() const { return static_cast<int>(node_of_.size()); }
  [[nodiscard]] int of(int rank) const { return static_cast<int>(node_of_[rank]); }
  [[nodiscard]] int size(int node) const { return firsts_[node + 1] - firsts_[node]; }
  [[nodiscard]] std::span<const int> members(int node) const {
    return std::span(members_).subspan(firsts_[node], size(node));
  }
  [[nodiscard]] int place(int rank) const {
    const auto ranks = members(of(rank));
    return static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
  }

  [[nodiscard]] int rails(int node, int other) const { return std::min(size(node), size(other)); }

  // Returns the place of a rail's end in `node`. A large node rotates its ends among smaller nodes.
  [[nodiscard]] int rail_end(int node, int other, int rail) const {
    if (size(node) <= size(other)) return rail;
    return (rail + other * size(other)) % size(node);
  }

 private:
  std::span<const std::int64_t> node_of_;
  std::vector<int> firsts_;
  std::vector<int> members_;
};

// One rank's row and column of the traffic.
struct Blocks {
  [[nodiscard]] Bytes to(int peer) const { return row[peer] * unit; }
  [[nodiscard]] Bytes from(int peer) const { return column[peer * stride] * unit; }

  int size, rank;
  const std::int64_t *row, *column;
  std::int64_t stride, unit;
};

class Traffic {
 public:
  explicit Traffic(const ms_traffic& traffic) : nodes(traffic.placement), traffic_(traffic) {}

  Bytes operator()(int from, int to) const { return counts(from)[to] * traffic_.unit; }

  // Returns the bytes that each rail must carry, for each pair of nodes. The diagonal is zero.
  [[nodiscard]] Matrix rail_loads() const;

  const Nodes nodes;

 private:
  [[nodiscard]] const std::int64_t* counts(int from) const {
    return traffic_.counts + from * traffic_.stride;
  }

  ms_traffic traffic_;
};

// Where each peer's block begins in a rank's two buffers.
struct Offsets {
  Offsets(const Traffic& traffic, int rank);

  std::vector<Bytes> input, output;
};

}  // namespace ms::alltoall
