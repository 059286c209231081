#include "stream/stats.hpp"

#include <utility>

namespace ms {
namespace {

void add_starts(std::vector<Flow>& flows, const std::vector<Flow>& per_start,
                std::uint64_t starts) {
  for (std::size_t channel = 0; channel < flows.size(); ++channel) {
    flows[channel].add(per_start[channel], starts);
  }
}

}  // namespace

Flows CommStats::totals() const {
  const std::scoped_lock lock(mutex_);
  Flows totals = closed_;
  for (const RequestStats* stats : open_) stats->add_to(totals);
  return totals;
}

RequestStats::RequestStats(CommStats& comm_stats, std::vector<Channel> channels)
    : comm_stats_(comm_stats),
      channels_(std::move(channels)),
      waited_(channels_.size()),
      settled_(channels_.size()) {}

void RequestStats::plan(const Rounds& rounds) {
  planned_.assign(channels_.size(), {});
  for (const Lane& lane : rounds.lanes) {
    if (lane.channel >= channels_.size() || lane.block != nullptr) continue;
    planned_[lane.channel].add({lane.is_piped ? lane.bytes : channels_[lane.channel].bytes, 1});
  }
}

void RequestStats::adopt_plan(std::uint64_t starts) {
  const std::scoped_lock lock(comm_stats_.mutex_);
  periods_.push_back({starts, std::move(planned_)});
  while (periods_.size() > 1 && periods_[1].starts_before <= executable_->finishes()) {
    add_starts(settled_, periods_[0].per_start,
               periods_[1].starts_before - periods_[0].starts_before);
    periods_.pop_front();
  }
}

void RequestStats::read_from(std::uint32_t channel, const ms_tally::Entry& entry) {
  tallied_.emplace_back(channel, &entry);
}

void RequestStats::add(std::span<const Carried> messages) {
  const std::scoped_lock lock(comm_stats_.mutex_);
  for (const auto& [channel, bytes] : messages) settled_[channel].add({bytes, 1});
}

void RequestStats::follow(const Executable& executable) {
  const std::scoped_lock lock(comm_stats_.mutex_);
  comm_stats_.open_.insert(this);
  executable_ = &executable;
}

void RequestStats::close() noexcept {
  const std::scoped_lock lock(comm_stats_.mutex_);
  if (comm_stats_.open_.erase(this) != 0) add_to(comm_stats_.closed_);
}

void RequestStats::add_to(Flows& totals) const {
  std::vector<Flow> flows = settled_;
  std::uint64_t end = executable_->finishes();
  for (auto period = periods_.rbegin(); period != periods_.rend(); ++period) {
    const std::uint64_t begin = std::min(period->starts_before, end);
    add_starts(flows, period->per_start, std::exchange(end, begin) - begin);
  }
  for (const auto& [channel, entry] : tallied_) {
    flows[channel].bytes += __atomic_load_n(&entry->all_bytes, __ATOMIC_RELAXED);
    flows[channel].messages += __atomic_load_n(&entry->messages, __ATOMIC_RELAXED);
  }
  for (std::size_t channel = 0; channel < flows.size(); ++channel) {
    flows[channel].waited = waited_[channel].load(std::memory_order_relaxed);
    totals[channels_[channel].party].add(flows[channel]);
  }
}

}  // namespace ms
