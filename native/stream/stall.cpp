#include "stream/stall.hpp"

namespace ms {
namespace {

constexpr Duration kDescribeAfter = 2ms;
// Asking after a peer takes system calls, which a wait that is merely slow should not pay for.
constexpr Duration kCheckEvery = 250ms;
// A peer may have done its part just before it left, so the lanes get this long to notice.
constexpr Duration kConfirmAfter = 50ms;

std::string describe(const Stuck& stuck) {
  constexpr std::size_t kMostNamed = 4;
  const std::size_t named = std::min(stuck.channels.size(), kMostNamed);
  std::string description;
  for (std::size_t index = 0; index < named; ++index) {
    if (index > 0) description += "; ";
    description += stuck.witness->describe(stuck.channels[index], stuck.step);
  }
  if (stuck.count > named) description += text("; and ", stuck.count - named, " more");
  return description;
}

std::optional<Error> diagnose(const Stuck& stuck) {
  for (const std::uint32_t channel : stuck.channels) {
    if (auto error = stuck.witness->diagnose(channel, stuck.step)) return error;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Error> Stall::review(Time now, const std::function<Stuck()>& look) {
  if (since_ == Time{}) {
    since_ = now;
    next_check_ = now + kCheckEvery;
  }
  if (!is_described_ && now - since_ >= kDescribeAfter) {
    is_described_ = true;
    const std::scoped_lock lock(description_mutex_);
    description_ = describe(look());
  }
  if (now - since_ >= timeout_) {
    return Error(MS_ERR_TIMEOUT, "a wait was stuck for ", to_seconds(timeout_),
                 " s (MPISTREAM_TIMEOUT): ", describe(look()));
  }
  if (now < next_check_) return std::nullopt;
  if (suspicion_) return suspicion_;
  suspicion_ = diagnose(look());
  next_check_ = Clock::now() + (suspicion_ ? kConfirmAfter : kCheckEvery);
  return std::nullopt;
}

void Stall::reset() {
  since_ = {};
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
