// A tile is the traffic from one node to another, divided among the rails between the two.
#pragma once

#include "traffic.hpp"

namespace ms::alltoall {

// A part of what one rank sends to another. Both ranks are given by their index in their node.
struct Piece {
  int origin, destination;
  Bytes offset, bytes;
};

class Rail {
 public:
  Rail(int sender, int receiver) : sender(sender), receiver(receiver) {}

  void add(const Piece& piece) { pieces_.push_back(piece); }
  void reserve(std::size_t pieces) { pieces_.reserve(pieces); }

  // Visits and consumes the rail's next `bytes`, or as many as are left.
  template <class Visit>
  void drain(Bytes bytes, Visit visit) {
    while (bytes > 0 && next_ < pieces_.size()) {
      Piece& rest = pieces_[next_];
      const Bytes taken = std::min(bytes, rest.bytes);
      visit(Piece{rest.origin, rest.destination, rest.offset, taken});
      rest.offset += taken;
      rest.bytes -= taken;
      bytes -= taken;
      if (rest.bytes == 0) ++next_;
    }
  }

  int sender, receiver;  // the index of each end in its node

 private:
  std::vector<Piece> pieces_;
  std::size_t next_ = 0;
};

using Tile = std::vector<Rail>;

// No rail gets more than `load`, and no byte is moved off a rail that has room for it.
Tile balance(const Traffic& traffic, int from, int to, Bytes load);

}  // namespace ms::alltoall
