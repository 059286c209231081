#include "core/loops.hpp"

#include <map>
#include <tuple>

namespace ms {
namespace {

constexpr std::size_t kMostRecent = 8;

}  // namespace

void Loops::add(std::shared_ptr<Loop> loop, const Graph& graph, std::uint64_t times) {
  Entry& entry = unfinished_.emplace_back(Entry{std::move(loop), times, {}});
  for (const auto& [request, starts] : graph.starts()) {
    Request::Booking& booking = request->booking;
    entry.uses.push_back({request, starts, ++booking.loops, booking.starts, {}});
  }
  choose_witnesses(entry.uses);
  if (unfinished_.size() == 1) count_earlier_loops(entry);
}

// One message from each peer and one to it are enough. Both ends choose that with the least key.
void Loops::choose_witnesses(std::vector<Use>& uses) {
  std::map<std::tuple<const Comm*, int, bool>, std::pair<const Link*, Use*>> least;
  for (Use& use : uses) {
    const Connections& connections = *use.request->connections();
    for (const auto& link : connections.links()) {
      auto& known = least[{&connections.comm(), link->key().peer, link->is_send()}];
      if (known.first == nullptr ||
          std::tie(link->key(), link->id) < std::tie(known.first->key(), known.first->id)) {
        known = {link.get(), &use};
      }
    }
  }
  for (const auto& [peer, witness] : least) witness.second->witnesses.push_back(witness.first);
}

void Loops::count_earlier_loops(Entry& entry) {
  for (Use& use : entry.uses) use.before += use.request->booking.looped;
}

void Loops::settle(bool has_failed) {
  was_cut_short_ |= has_failed && !unfinished_.empty();
  while (!unfinished_.empty()) {
    Entry& entry = unfinished_.front();
    const auto [replays, has_ended] = entry.loop->progress();
    if (!has_ended) return;
    for (const Use& use : entry.uses) {
      use.request->booking.looped += replays * use.per_replay;
      const Connections* connections = use.request->connections();
      if (has_failed || replays == entry.times || connections == nullptr) continue;
      for (const Link* link : use.witnesses) {
        connections->comm().matcher().post_stop(*link, use.after(replays));
      }
    }
    std::erase_if(entry.uses, [](const Use& use) { return use.witnesses.empty(); });
    recent_.push_back(std::move(entry));
    if (recent_.size() > kMostRecent) recent_.pop_front();
    unfinished_.pop_front();
    if (!unfinished_.empty()) count_earlier_loops(unfinished_.front());
  }
}

std::optional<Error> Loops::compare(const Entry& entry, bool should_poll) {
  const std::uint64_t replays = entry.loop->progress().replays;
  for (const Use& use : entry.uses) {
    const Connections* connections = use.request->connections();
    if (connections == nullptr || use.witnesses.empty()) continue;
    Comm& comm = connections->comm();
    if (should_poll) comm.matcher().poll_if_allowed();
    const Stop own = use.after(replays);
    for (const Link* link : use.witnesses) {
      const auto theirs = comm.matcher().stop_for(*link, own);
      if (!theirs || theirs->starts >= own.starts) continue;
      return Error(MS_ERR_MATCH, "the ranks disagree on the flag of until=: rank ",
                   link->key().peer, " stopped after ", theirs->replays, " replays, but rank ",
                   comm.rank(), " went on; set the flag from the result of an all-reduce");
    }
  }
  return std::nullopt;
}

std::optional<Error> Loops::find_disagreement() {
  std::optional<Error> running;
  if (!unfinished_.empty()) running = compare(unfinished_.front(), true);
  for (const Entry& entry : recent_) {
    if (auto error = compare(entry, unfinished_.empty() && &entry == &recent_.back())) return error;
  }
  return running;
}

Error Loops::explain(const Error& failure) {
  if (failure.status() != MS_ERR_PEER && failure.status() != MS_ERR_TIMEOUT) return failure;
  if (auto disagreement = find_disagreement()) return *disagreement;
  if (!was_cut_short_) return failure;
  return Error(failure.status(), failure.what(),
               "; a loop with until= had not ended, and the ranks may disagree on its flag");
}

}  // namespace ms
