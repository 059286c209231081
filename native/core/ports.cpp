#include "core/ports.hpp"

#include <map>
#include <set>

namespace ms {

Ports::Ports(std::span<const std::unique_ptr<Link>> links, int rank, int size)
    : pipes_(links.size()) {
  std::map<Arming, std::size_t> known;
  for (std::size_t channel = 0; channel < links.size(); ++channel) {
    const Link& link = *links[channel];
    const Arming arming = link.channel()->arming();
    if (arming.device == nullptr) continue;
    const auto [port, is_new] = known.emplace(arming, first_pipes_.size());
    if (is_new) armings_.push_back(arming);
    if (!link.terms().is_pipe) continue;
    if (is_new) first_pipes_.push_back(&link);
    has_shared_ |= !is_new;
    const int distance = link.is_send() ? link.key().peer - rank : rank - link.key().peer;
    pipes_[channel] = {&link, port->second, {(distance + size) % size, -link.key().tag}};
  }
}

const Ports::Pipe& Ports::pipe_of(const Lane& lane) const {
  static const Pipe none;
  return lane.channel < pipes_.size() ? pipes_[lane.channel] : none;
}

// Both ends give a message the same round. Within it, every rank takes its messages in the order of
// their turns, and those of one turn together. So both ends always reach the earliest unfinished
// message, and splitting cannot deadlock however many ports each rank has.
void Ports::end_round(Rounds& rounds) const {
  std::vector<Lane>& lanes = rounds.lanes;
  if (has_shared_) {
    const std::size_t first = rounds.ends.empty() ? 0 : rounds.ends.back();
    std::map<std::pair<int, int>, std::vector<Lane>> turns;
    for (Lane& lane : std::span(lanes).subspan(first)) {
      turns[pipe_of(lane).turn].push_back(std::move(lane));
    }
    lanes.resize(first);
    std::set<std::size_t> busy;
    const auto must_wait = [&](const Lane& lane) { return busy.contains(pipe_of(lane).port); };
    for (auto& [turn, members] : turns) {
      if (std::ranges::any_of(members, must_wait)) {
        rounds.ends.push_back(lanes.size());
        busy.clear();
      }
      for (Lane& lane : members) {
        if (pipe_of(lane).link != nullptr) busy.insert(pipe_of(lane).port);
        lanes.push_back(std::move(lane));
      }
    }
  }
  rounds.ends.push_back(lanes.size());
}

void Ports::announce(const Rounds& rounds, std::uint64_t starts) const {
  if (first_pipes_.empty()) return;
  std::vector<std::vector<Piece>> pieces(first_pipes_.size());
  for (const Lane& lane : rounds.lanes) {
    const Pipe& pipe = pipe_of(lane);
    for (std::size_t done = 0; pipe.link != nullptr && done < lane.bytes;
         done += lane.piece_bytes) {
      const auto bytes = static_cast<std::uint32_t>(std::min(lane.piece_bytes, lane.bytes - done));
      pieces[pipe.port].push_back({pipe.link->pipe_index(), bytes});
    }
  }
  for (std::size_t port = 0; port < pieces.size(); ++port) {
    first_pipes_[port]->channel()->expect_pieces(starts, std::move(pieces[port]));
  }
}

}  // namespace ms
