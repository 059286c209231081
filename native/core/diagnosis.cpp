#include "core/diagnosis.hpp"

#include <algorithm>
#include <utility>

namespace ms {
namespace {

Error about(const std::string& what, std::uint64_t step, const Error& error) {
  return Error(error.status(), what, ", step ", step, ": ", error.what());
}

}  // namespace

const Link* Diagnosis::link_of(std::uint32_t channel) const {
  return channel < wiring_.links().size() ? wiring_.links()[channel].get() : nullptr;
}

std::string Diagnosis::describe(std::uint32_t channel, std::uint64_t step) const {
  if (const Link* link = link_of(channel)) {
    return text(link->what(), ", step ", step, ": rank ", link->key().peer,
                link->is_send() ? " has not started its receive" : " has not sent");
  }
  return text(wiring_.name(), ", step ", step, ": ",
              wiring_.library() != nullptr ? "MPI has not finished it, as some rank has not started"
                                           : "a local copy");
}

std::optional<Error> Diagnosis::diagnose(Channels channels, std::uint64_t step) {
  Comm& comm = wiring_.comm();
  const Link* suspect = nullptr;
  try {
    comm.matcher().poll_if_allowed();
    for (const std::uint32_t channel : channels) {
      suspect = link_of(channel);
      if (suspect == nullptr) continue;
      const int peer = suspect->key().peer;
      const auto notice = comm.matcher().notice_for(*suspect);
      if (notice && notice->finishes < step) throw peer_hung_up(peer);
      comm.neighbours().check(peer);
      suspect->channel()->check();
    }
    suspect = nullptr;
    if (const auto rank = comm.matcher().deserter(wiring_.family(), step))
      throw peer_hung_up(*rank);
    if (LibraryCall* library = wiring_.library()) {
      comm.neighbours().check_all();
      library->check();
    }
  } catch (const Error& error) {
    const std::string cause = error.status() == MS_ERR_PEER
                                  ? comm.matcher().cause_of_loss(wiring_.family().sequence != 0)
                                  : "";
    return about(suspect != nullptr ? suspect->what() : wiring_.name(), step,
                 Error(error.status(), error.what(), cause));
  }
  try {
    comm.matcher().check_failure();
  } catch (const Error& error) {
    return about(wiring_.name(), step, error);
  }
  return std::nullopt;
}

std::optional<Error> Diagnosis::find_fault() const {
  for (const auto& link : wiring_.links()) {
    try {
      if (link->channel()->needs_verifying()) link->channel()->check();
    } catch (const Error& error) {
      return Error(error.status(), link->what(), ": ", error.what());
    }
  }
  return std::nullopt;
}

// MPI's own collective may be waiting for anybody. Between them, the ranks ask after everybody.
std::vector<Diagnosis::Suspect> Diagnosis::suspects(Channels channels) const {
  std::vector<Suspect> suspects;
  for (const std::uint32_t channel : channels) {
    if (const Link* link = link_of(channel)) suspects.push_back({link->key().peer, &link->what()});
  }
  if (wiring_.library() == nullptr) return suspects;
  for (const int rank : wiring_.watchers()) suspects.push_back({rank, &wiring_.name()});
  return suspects;
}

void Diagnosis::call_roll(Channels channels) {
  RollCall* roll = wiring_.comm().roll_call();
  if (roll == nullptr) return;
  for (const Suspect& suspect : suspects(channels)) roll->call(suspect.rank);
}

std::optional<Error> Diagnosis::find_absentee(Channels channels, std::uint64_t step) {
  RollCall* roll = wiring_.comm().roll_call();
  if (roll == nullptr) return std::nullopt;
  for (const Suspect& suspect : suspects(channels)) {
    if (!roll->is_silent(suspect.rank)) continue;
    return about(*suspect.what, step,
                 Error(MS_ERR_PEER, "rank ", suspect.rank,
                       " does not answer: it has died or been stopped, or its link is down"));
  }
  return std::nullopt;
}

bool Diagnosis::needs_verifying() const {
  return wiring_.audit() != nullptr || wiring_.library() != nullptr ||
         std::ranges::any_of(wiring_.links(),
                             [](const auto& link) { return link->channel()->needs_verifying(); });
}

void Diagnosis::verify(std::uint64_t finishes) {
  if (const Audit* audit = wiring_.audit()) audit->verify(wiring_.name());
  Matcher& matcher = wiring_.comm().matcher();
  bool should_poll = std::exchange(verified_, finishes) != finishes;
  if (should_poll && wiring_.library() != nullptr) {
    matcher.poll_if_allowed();
    const auto rank = matcher.deserter(wiring_.family(), finishes);
    if (rank) throw about(wiring_.name(), finishes, peer_hung_up(*rank));
  }
  for (const auto& link : wiring_.links()) {
    try {
      link->channel()->verify();
      if (!link->channel()->may_outlive_sender()) continue;
      if (std::exchange(should_poll, false)) matcher.poll_if_allowed();
      const auto notice = matcher.notice_for(*link);
      if (notice && notice->spoiled != 0 && notice->spoiled <= finishes) {
        throw Error(MS_ERR_PEER, "rank ", link->key().peer, " gave up its send at step ",
                    notice->spoiled, " while MPI still had it, so the data is not valid");
      }
    } catch (const Error& error) {
      throw Error(error.status(), link->what(), ": ", error.what());
    }
  }
}

}  // namespace ms
