// A tile is the traffic from one node to another, divided among the rails between the two. Each
// rank of both nodes derives the whole tile, and keeps only the pieces that it handles.
#pragma once

#include "traffic.hpp"

namespace ms::alltoall {

// A part of a block between this node and another. Its ranks in this node are given by their place.
struct Piece {
  int owner;    // whose block it is
  int carrier;  // the end of its rail
  int partner;  // the rank at the block's other end
  Bytes offset, bytes;
  Bytes position;  // the bytes that its rail carries before it
};

struct Tile {
  std::size_t first = 0, end = 0;  // its pieces, with those of each rail in order
  int peer = 0;                    // the rank at the far end of this rank's rail, if it has one
  Bytes drained = 0;               // from each rail
};

// The tiles of one rank. No rail gets more than the `load`, and no byte is moved off a rail that
// has room for it.
class Tiles {
 public:
  Tiles(const Traffic& traffic, int place) : traffic_(traffic), place_(place) {}

  Tile outgoing(int to, Bytes load) { return balance(traffic_.node, to, load); }
  Tile incoming(int from, Bytes load) { return balance(from, traffic_.node, load); }

  // Takes the next `bytes` of every rail. It calls `visit(piece, skipped, taken)` for each part.
  template <class Visit>
  void drain(Tile& tile, Bytes bytes, Visit visit) const {
    const Bytes begin = tile.drained, end = tile.drained += bytes;
    for (const Piece& piece : std::span(pieces_).first(tile.end).subspan(tile.first)) {
      const Bytes first = std::max(begin, piece.position);
      const Bytes taken = std::min(end, piece.position + piece.bytes) - first;
      if (taken > 0) visit(piece, first - piece.position, taken);
    }
  }

 private:
  struct Rail {
    int sender, receiver;  // the place of each end in its node
    Bytes room;            // for other origins' bytes
    Bytes filled = 0;
  };
  struct Origin {
    Bytes surplus = 0;
    int nearest = 0;  // the destination at the end of its own rail
  };

  Tile balance(int from, int to, Bytes load);
  void read_cells(int from, int to);
  void hand_over_surplus();
  void move(int origin, int destination, Rail& rail);
  void put(Rail& rail, int origin, int destination, Bytes offset, Bytes bytes);
  Bytes& cell(int origin, int destination) { return cells_[origin * destinations_ + destination]; }
  [[nodiscard]] int in_turn(int origin, int turn) const;

  const Traffic& traffic_;
  int place_;
  std::vector<Piece> pieces_;

  // These describe the tile that is being balanced.
  bool is_outgoing_ = false;
  std::span<const int> partners_;
  int destinations_ = 0;
  std::vector<Bytes> cells_;
  std::vector<Origin> origins_;
  std::vector<Rail> rails_;
};

}  // namespace ms::alltoall
