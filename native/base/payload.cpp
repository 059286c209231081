#include "base/payload.hpp"

namespace ms {

void Payload::add(Region region) {
  bytes_ += region.bytes();
  count_ += region.bytes() / region.itemsize;
  regions_.push_back(std::move(region));
}

void Payload::add(const Run& run) {
  if (run.count == 0) return;
  bytes_ += run.count * run.size;
  count_ += run.count;
  runs_.push_back(run);
}

bool Payload::folds() const {
  return std::ranges::any_of(runs_, [](const Run& run) { return run.fold.has_value(); });
}

std::optional<std::span<std::byte>> Payload::as_one_run() const {
  std::span<std::byte> whole;
  const auto extend = [&](std::byte* address, std::size_t bytes) {
    if (!whole.empty() && address != whole.data() + whole.size()) return false;
    whole = {address - whole.size(), whole.size() + bytes};
    return true;
  };
  for (const Region& region : regions_) {
    if (region.bytes() == 0) continue;
    if (!region.is_contiguous() || !extend(region.base, region.bytes())) return std::nullopt;
  }
  for (const Run& run : runs_) {
    if (run.fold || !extend(run.address, run.count * run.size)) return std::nullopt;
  }
  return whole;
}

Copy Payload::pack(std::byte* packed) const {
  Copy copy;
  for (const Region& region : regions_)
    copy.append(region.packed_at(packed + copy.bytes()), region);
  for (const Run& run : runs_)
    copy.append(packed + copy.bytes(), run.address, run.count * run.size);
  return copy;
}

Copy Payload::unpack(std::byte* packed) const {
  Copy copy;
  for (const Region& region : regions_)
    copy.append(region, region.packed_at(packed + copy.bytes()));
  for (const Run& run : runs_) {
    copy.append(run.address, packed + copy.bytes(), run.count * run.size, run.fold, run.with);
  }
  return copy;
}

std::pair<Payload, Payload> Payload::halves() const {
  constexpr std::size_t kAligned = 128;
  const std::size_t half = count_ / 2 - (count_ < 2 * kAligned ? 0 : count_ / 2 % kAligned);
  std::pair<Payload, Payload> parts;
  for (Run run : runs_) {
    Run head = run;
    head.count = std::min(run.count, half - parts.first.count_);
    parts.first.add(head);
    run.count -= head.count;
    run.address += head.count * (run.fold ? run.fold->size(run.fold->is_target_wide) : run.size);
    if (run.fold && run.with != nullptr) {
      run.with += head.count * run.fold->size(run.fold->is_with_wide);
    }
    parts.second.add(run);
  }
  return parts;
}

}  // namespace ms
