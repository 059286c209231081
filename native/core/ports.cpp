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

const Ports::Pipe& Ports::pipe_of(std::uint32_t channel) const {
  static const Pipe none;
  return channel < pipes_.size() ? pipes_[channel] : none;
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

void Ports::add_message(PiecesByPort& pieces, std::uint32_t channel, std::size_t bytes) const {
  const Pipe& pipe = pipe_of(channel);
  if (pipe.link == nullptr) return;
  const std::size_t most = pipe.link->terms().bytes;
  for (std::size_t done = 0; done < bytes; done += most) {
    const auto size = static_cast<std::uint32_t>(std::min(most, bytes - done));
    pieces[pipe.port].push_back({pipe.link->pipe_index(), size});
  }
}

void Ports::announce(const Rounds& rounds, std::uint64_t starts) const {
  if (first_pipes_.empty()) return;
  PiecesByPort pieces(first_pipes_.size());
  const auto fork = std::ranges::find(rounds.lanes, true, &Lane::is_fork);
  for (const Lane& lane : std::span(rounds.lanes.begin(), fork)) {
    add_message(pieces, lane.channel, lane.is_padded ? lane.piece_bytes : lane.bytes);
  }
  for (std::size_t port = 0; port < pieces.size(); ++port) {
    Channel& channel = *first_pipes_[port]->channel();
    channel.expect_pieces(starts, std::move(pieces[port]));
    if (fork != rounds.lanes.end()) channel.expect_more_pieces();
  }
}

void Ports::announce_more(std::span<const Carried> messages, bool ends_start) const {
  if (first_pipes_.empty()) return;
  PiecesByPort pieces(first_pipes_.size());
  for (const auto& [channel, bytes] : messages) add_message(pieces, channel, bytes);
  for (std::size_t port = 0; port < pieces.size(); ++port) {
    first_pipes_[port]->channel()->add_pieces(std::move(pieces[port]), ends_start);
  }
}

}  // namespace ms
