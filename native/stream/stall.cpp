#include "stream/stall.hpp"

namespace ms {
namespace {

constexpr Duration kDescribeAfter = 2ms;
// A diagnosis makes system calls, which a wait that is merely slow should not pay for.
constexpr Duration kCheckAfter = 250ms;
// A peer may have done its part just before it left, so we poll this long before failing the wait.
constexpr Duration kCheckEvery = 50ms;
constexpr Duration kAnswerWithin = 2s;

std::string describe(const Stuck& stuck) {
  constexpr std::size_t kMostNamed = 4;
  const std::size_t named = std::min(stuck.channels.size(), kMostNamed);
  std::string description;
  for (std::size_t index = 0; index < named; ++index) {
    if (index > 0) description += "; ";
    description += stuck.diagnostics->describe(stuck.channels[index], stuck.step);
  }
  if (stuck.count > named) description += text("; and ", stuck.count - named, " more");
  return description;
}

}  // namespace

std::optional<Error> Stall::review(Time now, const std::function<Stuck()>& look,
                                   const std::function<std::optional<Error>()>& find_fault) {
  if (!watch_.is_running()) next_check_ = now + kCheckAfter;
  const Duration waited = watch_.read(now);
  const Duration timeout = watch_.timeout();
  if (!is_described_ && waited >= kDescribeAfter) {
    is_described_ = true;
    const std::scoped_lock lock(description_mutex_);
    description_ = describe(look());
  }
  if (!probed_at_ && waited >= timeout - std::min(kAnswerWithin, timeout / 2)) {
    probed_at_ = waited;
    const Stuck stuck = look();
    stuck.diagnostics->probe_peers(stuck.channels);
  }
  if (waited >= timeout) return verdict(waited, look());
  if (now < next_check_) return std::nullopt;
  const Stuck stuck = look();
  auto diagnosis = stuck.diagnostics->diagnose(stuck.channels, stuck.step);
  if (suspicion_) return diagnosis ? diagnosis : suspicion_;  // the later may know more
  suspicion_ = std::move(diagnosis);
  if (!suspicion_) suspicion_ = find_fault();
  next_check_ = Clock::now() + kCheckEvery;
  return std::nullopt;
}

std::optional<Error> Stall::verdict(Duration waited, const Stuck& stuck) const {
  if (suspicion_) return suspicion_;
  if (auto silent_peer = stuck.diagnostics->find_silent_peer(stuck.channels, stuck.step)) {
    return waited - probed_at_.value_or(waited) < kAnswerWithin ? std::nullopt : silent_peer;
  }
  return Error(MS_ERR_TIMEOUT, "a wait was stuck for ", to_seconds(watch_.timeout()),
               " s (MPISTREAM_TIMEOUT): ", describe(stuck));
}

void Stall::reset() {
  watch_ = Stopwatch(watch_.timeout());
  probed_at_.reset();
  suspicion_.reset();
  if (!is_described_) return;
  is_described_ = false;
  const std::scoped_lock lock(description_mutex_);
  description_.clear();
}

std::string Stall::description() const {
  const std::scoped_lock lock(description_mutex_);
  return description_.empty() ? "it is still running kernels or moving data" : description_;
}

}  // namespace ms
