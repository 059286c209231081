#include "stream/partitions.hpp"

#include "stream/gpu/parts.hpp"
#include "stream/host/parts.hpp"

namespace ms {

std::unique_ptr<Partitions> Partitions::make(Place place, Layout layout, std::vector<Lane> groups) {
  if (!place.is_gpu()) return std::make_unique<HostParts>(std::move(layout), std::move(groups));
  return std::make_unique<gpu::GpuParts>(place, std::move(layout), std::move(groups));
}

Partitions::Partitions(Layout layout, std::size_t groups)
    : layout_(std::move(layout)),
      pages_((1 + groups + (layout_.is_send ? layout_.parts : 0)) * sizeof(std::uint64_t)),
      started_(reinterpret_cast<std::uint64_t*>(pages_.data())),
      marked_(started_ + 1 + groups, layout_.is_send ? layout_.parts : 0),
      settled_(started_ + 1, groups) {
  std::ranges::fill(pages_.span(), std::byte{0});
}

// The request finishes only at its wait, since a kernel may make a wrong call until then.
Rounds Partitions::lower(Program& program) {
  program.partitions = this;
  program.host_memory.push_back({fault_.span()});
  program.host_memory.push_back({pages_.span()});
  Rounds rounds{group_lanes(), {}};
  rounds.lanes.push_back({.open = {started_}, .closes_at_wait = true});
  rounds.ends.push_back(rounds.lanes.size());
  const auto* alarm = reinterpret_cast<const std::uint64_t*>(&fault_->alarm);
  rounds.lanes.push_back({.close = {.flag = alarm, .lag = std::int64_t{1} << 62}});
  rounds.ends.push_back(rounds.lanes.size());
  return rounds;
}

std::optional<Error> Partitions::find_misuse() const {
  namespace calls = mpistream_private;
  // Acquire: orders the alarm before the words that explain it.
  if (__atomic_load_n(&fault_->alarm, __ATOMIC_ACQUIRE) == 0) return std::nullopt;
  const auto part = static_cast<std::int64_t>(__atomic_load_n(&fault_->part, __ATOMIC_RELAXED));
  const auto error = [&](const auto&... what) {
    return Error(MS_ERR_USAGE, layout_.name, ": part ", part, what...);
  };
  switch (__atomic_load_n(&fault_->misuse, __ATOMIC_RELAXED)) {
    case calls::kOutOfRange:
      return error(" is out of range: it must be from 0 to ", layout_.parts - 1);
    case calls::kMarkedTwice:
      return error(" was marked twice in one start");
    case calls::kNotStarted:
      return error(" was used while the request was not started");
    default:
      return error(layout_.is_send
                       ? " was awaited, but a send's handle is for pready"
                       : " was marked, but a receive's handle is for parrived and pwait");
  }
}

std::optional<Error> Partitions::find_unmarked(std::uint64_t start) const {
  const auto is_unmarked = [&](auto& word) {
    return __atomic_load_n(&word, __ATOMIC_RELAXED) < start;
  };
  const auto first = std::ranges::find_if(marked_, is_unmarked);
  if (first == marked_.end()) return std::nullopt;
  const auto others = std::count_if(first + 1, marked_.end(), is_unmarked);
  return Error(MS_ERR_USAGE, layout_.name, ", step ", start, ": part ", first - marked_.begin(),
               " was never marked with pready",
               others > 0 ? text(", nor were ", others, " more") : "");
}

}  // namespace ms
