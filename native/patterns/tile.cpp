#include "tile.hpp"

namespace ms::alltoall {

Tile Tiles::balance(int from, int to, Bytes load) {
  Tile tile{pieces_.size(), pieces_.size()};
  if (load == 0) return tile;
  read_cells(from, to);
  const Nodes& nodes = traffic_.nodes;
  rails_.clear();
  for (int index = 0; index < nodes.rails(from, to); ++index) {
    const int sender = nodes.rail_end(from, to, index), receiver = nodes.rail_end(to, from, index);
    Origin& own = origins_[sender];
    const Bytes kept = std::min(own.surplus, load);
    own = {own.surplus - kept, receiver};
    rails_.push_back({sender, receiver, load - kept});
    if ((is_outgoing_ ? sender : receiver) == place_)
      tile.peer = partners_[is_outgoing_ ? receiver : sender];
  }

  hand_over_surplus();
  for (Rail& rail : rails_) {
    if (is_outgoing_ && rail.sender != place_) continue;  // The rest is its sender's own.
    for (int turn = 1; turn <= destinations_; ++turn) {
      const int destination = in_turn(rail.sender, turn);
      put(rail, rail.sender, destination, 0, cell(rail.sender, destination));
    }
  }
  tile.end = pieces_.size();
  return tile;
}

void Tiles::read_cells(int from, int to) {
  const Nodes& nodes = traffic_.nodes;
  is_outgoing_ = from == traffic_.node;
  partners_ = nodes.members(is_outgoing_ ? to : from);
  destinations_ = nodes.size(to);
  origins_.resize(nodes.size(from));
  cells_.resize(origins_.size() * destinations_);
  for (int origin = 0; origin < std::ssize(origins_); ++origin) {
    Bytes sum = 0;
    for (int destination = 0; destination < destinations_; ++destination) {
      sum += cell(origin, destination) = is_outgoing_
                                             ? traffic_[origin].to(partners_[destination])
                                             : traffic_[destination].from(partners_[origin]);
    }
    origins_[origin] = {sum};
  }
}

void Tiles::hand_over_surplus() {
  // A byte that moves to the rail of its destination needs no redistribution.
  for (Rail& rail : rails_) {
    for (int origin = 0; origin < std::ssize(origins_) && rail.room > 0; ++origin) {
      move(origin, rail.receiver, rail);
    }
  }
  auto rail = rails_.begin();
  for (int origin = 0; origin < std::ssize(origins_); ++origin) {
    for (int turn = 1; origins_[origin].surplus > 0;) {
      while (rail->room == 0) ++rail;
      const int destination = in_turn(origin, turn);
      move(origin, destination, *rail);
      if (cell(origin, destination) == 0) ++turn;
    }
  }
}

// Origins start at different destinations, so that the rails do not all forward to one rank at
// once. The nearest comes last, since its bytes need no forwarding if they stay on their rail.
int Tiles::in_turn(int origin, int turn) const {
  const int destination = origins_[origin].nearest + turn;
  return destination < destinations_ ? destination : destination - destinations_;
}

// Moves as much of the origin's surplus as fits onto the rail, from the end of the cell.
void Tiles::move(int origin, int destination, Rail& rail) {
  Bytes& left = cell(origin, destination);
  const Bytes bytes = std::min({left, origins_[origin].surplus, rail.room});
  left -= bytes;
  origins_[origin].surplus -= bytes;
  rail.room -= bytes;
  put(rail, origin, destination, left, bytes);
}

void Tiles::put(Rail& rail, int origin, int destination, Bytes offset, Bytes bytes) {
  const int owner = is_outgoing_ ? origin : destination;
  const int carrier = is_outgoing_ ? rail.sender : rail.receiver;
  if ((owner == place_ || carrier == place_) && bytes > 0) {
    const int partner = partners_[is_outgoing_ ? destination : origin];
    pieces_.push_back({owner, carrier, partner, offset, bytes, rail.filled});
  }
  rail.filled += bytes;
}

}  // namespace ms::alltoall
