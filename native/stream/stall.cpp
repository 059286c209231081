#include "stream/stall.hpp"

namespace ms {
namespace {

constexpr Duration kDescribeAfter = 2ms;
// Asking after a peer takes system calls, which a wait that is merely slow should not pay for.
constexpr Duration kCheckEvery = 250ms;

std::string describe(const Execution& execution) {
  constexpr std::size_t kMostNamed = 4;
  const std::vector<std::size_t> lanes = execution.stuck_lanes();
  std::string description;
  for (std::size_t index = 0; index < std::min(lanes.size(), kMostNamed); ++index) {
    if (index > 0) description += "; ";
    description += execution.program().witness->describe(lanes[index], execution.starts());
  }
  if (lanes.size() > kMostNamed) description += text("; and ", lanes.size() - kMostNamed, " more");
  return description;
}

std::optional<Error> diagnose(Execution& execution) {
  for (const std::size_t lane : execution.stuck_lanes()) {
    auto error = execution.program().witness->diagnose(lane, execution.starts());
    // The peer may have done its part just before it left.
    if (error) return execution.advance() ? std::nullopt : error;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Error> Stall::review(Execution& execution, Time now) {
  if (since_ == Time{}) {
    since_ = now;
    next_check_ = now + kCheckEvery;
  }
  if (!is_described_ && now - since_ >= kDescribeAfter) {
    is_described_ = true;
    const std::scoped_lock lock(description_mutex_);
    description_ = describe(execution);
  }
  if (now - since_ >= timeout_) {
    return Error(MS_ERR_TIMEOUT, "a wait was stuck for ", to_seconds(timeout_),
                 " s (MPISTREAM_TIMEOUT): ", describe(execution));
  }
  if (now < next_check_) return std::nullopt;
  next_check_ = now + kCheckEvery;
  return diagnose(execution);
}

void Stall::reset() {
  since_ = {};
  if (!is_described_) return;
  is_described_ = false;
  const std::scoped_lock lock(description_mutex_);
  description_.clear();
}

std::string Stall::description() const {
  const std::scoped_lock lock(description_mutex_);
  return description_;
}

}  // namespace ms
