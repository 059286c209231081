#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/link.hpp"
#include "stream/program.hpp"

namespace ms {

// Which of a device's ports (transport/arming.hpp) a request's connected links are on.
class Ports {
 public:
  Ports() = default;
  Ports(std::span<const std::unique_ptr<Link>> links, int rank, int size);

  // One for each port.
  [[nodiscard]] const std::vector<Arming>& armings() const { return armings_; }

  // Makes a round of the lanes after the last one's, or several if some of them share a port.
  void end_round(Rounds& rounds) const;

  // Tells the ports what each start after the first `starts` will put through them.
  void announce(const Rounds& rounds, std::uint64_t starts) const;

 private:
  struct Pipe {
    const Link* link = nullptr;  // null for a channel that is no pipe, or is on no port
    std::size_t port = 0;        // in `first_pipes_`
    std::pair<int, int> turn;    // the same at both ends; least for a null one
  };

  [[nodiscard]] const Pipe& pipe_of(const Lane& lane) const;

  std::vector<Arming> armings_;
  std::vector<Pipe> pipes_;               // by channel
  std::vector<const Link*> first_pipes_;  // of each port that has any
  bool has_shared_ = false;
};

}  // namespace ms
