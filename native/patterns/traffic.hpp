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

// A view of a square matrix of bytes, with a row for each sending node and a column for each
// receiving one. It is most of a large job's bookkeeping, so it is changed in place.
class Matrix {
 public:
  Matrix(Bytes* cells, int size, std::size_t stride)
      : cells_(cells), size_(size), stride_(stride) {}

  [[nodiscard]] int size() const { return size_; }
  Bytes* operator[](int row) const { return cells_ + row * stride_; }
  [[nodiscard]] std::span<Bytes> row(int row) const {
    return {(*this)[row], static_cast<std::size_t>(size_)};
  }

  // The sums of the rows, then those of the columns.
  [[nodiscard]] std::vector<Bytes> line_sums() const;
  [[nodiscard]] Bytes largest_line() const { return std::ranges::max(line_sums()); }

 private:
  Bytes* cells_;
  int size_;
  std::size_t stride_;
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

// The rows and columns of one node's ranks, which are all that its ranks need to know in detail.
class Traffic {
 public:
  // Views a part of the whole matrix.
  Traffic(const Nodes& nodes, int node, const ms_traffic& whole);
  // Each of the node's ranks has a line: its row, and then its column.
  Traffic(const Nodes& nodes, int node, const std::int64_t* lines, std::int64_t stride,
          std::int64_t unit);

  // Returns the blocks of the node's rank at that place.
  [[nodiscard]] const Blocks& operator[](std::size_t place) const { return blocks_[place]; }
  [[nodiscard]] std::span<const Blocks> all() const { return blocks_; }

  // Writes the bytes that the node sends to each node. Its own entry is zero.
  void sum_by_node(Bytes* sums) const;

  const Nodes& nodes;
  const int node;

 private:
  std::vector<Blocks> blocks_;
};

// Turns the bytes between nodes into the bytes that each of their rails must carry.
void divide_among_rails(Matrix sums, const Nodes& nodes);

// Where each peer's block begins in a rank's two buffers.
struct Offsets {
  explicit Offsets(const Blocks& blocks);

  std::vector<Bytes> input, output;
};

}  // namespace ms::alltoall
