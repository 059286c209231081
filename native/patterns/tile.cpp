#include "tile.hpp"

namespace ms::alltoall {
namespace {

class Balancer {
 public:
  Balancer(const Traffic& traffic, int from, int to, Bytes load)
      : origins_(traffic.nodes.size(from)), destinations_(traffic.nodes.size(to)) {
    const Nodes& nodes = traffic.nodes;
    cells_.reserve(origins_.size() * destinations_);
    Origin* origin = origins_.data();
    for (const int sender : nodes.members(from)) {
      for (const int receiver : nodes.members(to)) {
        origin->surplus += cells_.emplace_back(traffic(sender, receiver));
      }
      ++origin;
    }
    const int rails = nodes.rails(from, to);
    tile_.reserve(rails);
    room_.reserve(rails);
    for (int index = 0; index < rails; ++index) {
      Rail& rail =
          tile_.emplace_back(nodes.rail_end(from, to, index), nodes.rail_end(to, from, index));
      rail.reserve(2 * static_cast<std::size_t>(destinations_));
      Origin& own = origins_[rail.sender];
      const Bytes kept = std::min(own.surplus, load);
      own.surplus -= kept;
      own.nearest = rail.receiver;
      room_.push_back(load - kept);
    }
  }

  Tile finish() && {
    // A byte that moves to the rail of its destination needs no redistribution.
    for (std::size_t rail = 0; rail < tile_.size(); ++rail) {
      for (int origin = 0; origin < std::ssize(origins_) && room_[rail] > 0; ++origin) {
        move(origin, tile_[rail].receiver, rail);
      }
    }
    std::size_t rail = 0;
    for (int origin = 0; origin < std::ssize(origins_); ++origin) {
      for (int turn = 1; origins_[origin].surplus > 0;) {
        while (room_[rail] == 0) ++rail;
        const int destination = in_turn(origin, turn);
        move(origin, destination, rail);
        if (cell(origin, destination) == 0) ++turn;
      }
    }
    for (Rail& own : tile_) {
      for (int turn = 1; turn <= destinations_; ++turn) {
        const int destination = in_turn(own.sender, turn);
        const Bytes bytes = cell(own.sender, destination);
        if (bytes > 0) own.add({own.sender, destination, 0, bytes});
      }
    }
    return std::move(tile_);
  }

 private:
  struct Origin {
    Bytes surplus = 0;
    int nearest = 0;  // the destination at the end of its own rail
  };

  Bytes& cell(int origin, int destination) { return cells_[origin * destinations_ + destination]; }

  // Origins start at different destinations, so that the rails do not all forward to one rank at
  // once. The nearest comes last, since its bytes need no forwarding if they stay on their rail.
  [[nodiscard]] int in_turn(int origin, int turn) const {
    const int destination = origins_[origin].nearest + turn;
    return destination < destinations_ ? destination : destination - destinations_;
  }

  // Moves as much of the origin's surplus as fits onto the rail, from the end of the cell.
  void move(int origin, int destination, std::size_t rail) {
    Bytes& left = cell(origin, destination);
    const Bytes bytes = std::min({left, origins_[origin].surplus, room_[rail]});
    if (bytes == 0) return;
    left -= bytes;
    origins_[origin].surplus -= bytes;
    room_[rail] -= bytes;
    tile_[rail].add({origin, destination, left, bytes});
  }

  std::vector<Origin> origins_;
  int destinations_;
  std::vector<Bytes> cells_, room_;
  Tile tile_;
};

}  // namespace

Tile balance(const Traffic& traffic, int from, int to, Bytes load) {
  return load == 0 ? Tile() : Balancer(traffic, from, to, load).finish();
}

}  // namespace ms::alltoall
