// Maps a request's connected links to the NIC's ports (transport/arming.hpp).
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/link.hpp"
#include "stream/program.hpp"

namespace ms {

class Ports {
 public:
  Ports() = default;
  Ports(std::span<const std::unique_ptr<Link>> links, int rank, int size);

  // There is one for each port.
  [[nodiscard]] const std::vector<Arming>& armings() const { return armings_; }

  // Ends a round with the lanes added since the last one, and splits it where lanes share a port.
  void end_round(Rounds& rounds) const;

  // Tells each port which pieces it will carry in every start after the first `starts`. If
  // the rounds have a fork, those are the pieces before it, and announce_more() gives the rest.
  void announce(const Rounds& rounds, std::uint64_t starts) const;
  void announce_more(std::span<const Carried> messages, bool ends_start) const;
  [[nodiscard]] bool await_more() const {
    return !first_pipes_.empty() && first_pipes_.front()->channel()->awaits_pieces();
  }

 private:
  struct Pipe {
    const Link* link = nullptr;  // null unless the channel is a pipe on a port
    std::size_t port = 0;        // an index into `first_pipes_`
    std::pair<int, int> turn;    // its order in a round, the same at both ends; non-pipes go first
  };

  using PiecesByPort = std::vector<std::vector<Piece>>;

  [[nodiscard]] const Pipe& pipe_of(const Lane& lane) const { return pipe_of(lane.channel); }
  [[nodiscard]] const Pipe& pipe_of(std::uint32_t channel) const;
  void add_message(PiecesByPort& pieces, std::uint32_t channel, std::size_t bytes) const;

  std::vector<Arming> armings_;
  std::vector<Pipe> pipes_;               // by channel
  std::vector<const Link*> first_pipes_;  // the first pipe on each port that has pipes
  bool has_shared_ = false;
};

}  // namespace ms
