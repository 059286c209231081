#include "core/diagnosis.hpp"

namespace ms {
namespace {

Error about(const std::string& what, std::uint64_t step, const Error& error) {
  return Error(error.status(), what, ", step ", step, ": ", error.what());
}

}  // namespace

const Link* Diagnosis::link_of(std::uint32_t channel) const {
  return channel < connections_.links().size() ? connections_.links()[channel].get() : nullptr;
}

std::string Diagnosis::describe(std::uint32_t channel, std::uint64_t step) const {
  if (const Link* link = link_of(channel)) {
    return text(link->what(), ", step ", step, ": rank ", link->key().peer,
                link->is_send() ? " has not started its receive" : " has not sent");
  }
  return text(connections_.name(), ", step ", step, ": ",
              connections_.library() != nullptr
                  ? "MPI has not finished it, as some rank has not started"
                  : "a local copy");
}

std::optional<Error> Diagnosis::diagnose(Channels channels, std::uint64_t step) {
  if (const Partitions* partitions = connections_.partitions()) {
    if (auto error = partitions->find_misuse()) return error;
    if (auto error = partitions->find_unmarked(step)) return error;
  }
  if (connections_.has_alarm()) {
    return about(connections_.name(), step,
                 Error(MS_ERR_USAGE,
                       "a value is beyond the range of float32, in which compressors work; scale "
                       "the send buffer down, or use no compressor"));
  }
  Comm& comm = connections_.comm();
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
    if (const auto rank = comm.matcher().rank_that_left(connections_.family(), step))
      throw peer_hung_up(*rank);
    if (LibraryCall* library = connections_.library()) {
      comm.neighbours().check_all();
      library->check();
    }
  } catch (const Error& error) {
    const std::string cause =
        error.status() == MS_ERR_PEER
            ? comm.matcher().cause_of_loss(connections_.family().sequence != 0)
            : "";
    return about(suspect != nullptr ? suspect->what() : connections_.name(), step,
                 Error(error.status(), error.what(), cause));
  }
  try {
    comm.matcher().check_failure();
  } catch (const Error& error) {
    return about(connections_.name(), step, error);
  }
  return std::nullopt;
}

std::optional<Error> Diagnosis::find_fault() const {
  if (const Partitions* partitions = connections_.partitions()) {
    if (auto error = partitions->find_misuse()) return error;
  }
  for (const auto& link : connections_.links()) {
    try {
      if (link->channel()->needs_verifying()) link->channel()->check();
    } catch (const Error& error) {
      return Error(error.status(), link->what(), ": ", error.what());
    }
  }
  return std::nullopt;
}

// MPI's own collective may be waiting for any rank. The ranks' watchers together cover all ranks.
std::vector<Diagnosis::Suspect> Diagnosis::suspects(Channels channels) const {
  std::vector<Suspect> suspects;
  for (const std::uint32_t channel : channels) {
    if (const Link* link = link_of(channel)) suspects.push_back({link->key().peer, &link->what()});
  }
  if (connections_.library() == nullptr) return suspects;
  for (const int rank : connections_.watchers()) suspects.push_back({rank, &connections_.name()});
  return suspects;
}

void Diagnosis::probe_peers(Channels channels) {
  LivenessProbe* probe = connections_.comm().liveness_probe();
  if (probe == nullptr) return;
  for (const Suspect& suspect : suspects(channels)) probe->call(suspect.rank);
}

std::optional<Error> Diagnosis::find_silent_peer(Channels channels, std::uint64_t step) {
  LivenessProbe* probe = connections_.comm().liveness_probe();
  if (probe == nullptr) return std::nullopt;
  for (const Suspect& suspect : suspects(channels)) {
    if (!probe->is_silent(suspect.rank)) continue;
    return about(*suspect.what, step,
                 Error(MS_ERR_PEER, "rank ", suspect.rank,
                       " does not answer: it has died or been stopped, or its link is down"));
  }
  return std::nullopt;
}

bool Diagnosis::needs_verifying() const {
  return connections_.audit() != nullptr || connections_.library() != nullptr ||
         std::ranges::any_of(connections_.links(),
                             [](const auto& link) { return link->channel()->needs_verifying(); });
}

void Diagnosis::verify(std::uint64_t finishes) {
  if (const Partitions* partitions = connections_.partitions()) {
    if (auto error = partitions->find_misuse()) throw Error(*error);
  }
  if (const Audit* audit = connections_.audit()) audit->verify(connections_.name());
  Matcher& matcher = connections_.comm().matcher();
  bool should_poll = std::exchange(verified_, finishes) != finishes;
  if (should_poll && connections_.library() != nullptr) {
    matcher.poll_if_allowed();
    const auto rank = matcher.rank_that_left(connections_.family(), finishes);
    if (rank) throw about(connections_.name(), finishes, peer_hung_up(*rank));
  }
  for (const auto& link : connections_.links()) {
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
