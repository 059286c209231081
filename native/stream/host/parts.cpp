#include "stream/host/parts.hpp"

#include "base/backoff.hpp"
#include "stream/stream.hpp"

namespace ms {

HostParts::Group::Group(const HostParts& owner, Lane lane, std::uint64_t* settled,
                        std::uint64_t members)
    : owner_(owner),
      gate_(lane.gate),
      slots_(lane.slots.count),
      execution_(Program{}, {{std::move(lane)}, {1}}),
      settled_(settled),
      members_(members) {}

void HostParts::Group::settle() {
  // Release: orders the lane's copy before the word that hands the buffer over.
  if (execution_.is_done()) __atomic_store_n(settled_, execution_.starts(), __ATOMIC_RELEASE);
}

bool HostParts::Group::has_finished(std::uint64_t start) const {
  return __atomic_load_n(settled_, __ATOMIC_ACQUIRE) >= start;  // pairs with settle()
}

HostParts::Group::Marked HostParts::Group::mark(std::uint64_t start) {
  // Orders each member's writes before the last one's send.
  if (members_ > 1 && marks_.fetch_add(1, std::memory_order_acq_rel) + 1 != start * members_)
    return Marked::kIncomplete;
  execution_.start();
  const Marked marked = execution_.is_done() ? Marked::kSent : Marked::kHeld;
  // Release: orders our use of the execution before drive()'s.
  sent_.store(start, std::memory_order_release);
  return marked;
}

bool HostParts::Group::drive() noexcept {
  const std::uint64_t start = owner_.start();
  const auto is_due = [&] {
    const bool has_begun =
        !owner_.layout_.is_send || sent_.load(std::memory_order_acquire) == start;
    return has_begun && !has_finished(start);
  };
  if (!is_due()) return false;
  if (!owner_.layout_.is_send) owner_.prefetch_after(settled_, start);
  // The acquire and the release below order one thread's driving before the next's.
  if (is_driven_.exchange(true, std::memory_order_acquire)) return false;
  bool moved = false;
  if (is_due()) {
    if (execution_.starts() < start) execution_.start();
    moved = execution_.advance() || execution_.is_done();
    settle();
  }
  is_driven_.store(false, std::memory_order_release);
  return moved;
}

void HostParts::Group::prefetch(std::uint64_t start) const {
  __builtin_prefetch(gate_.flag +
                     (gate_.slot_stride == 0 ? 0 : (start - 1) % slots_ * gate_.slot_stride));
}

// Driving a group takes a lock, which would make the flags' cache misses follow one another.
void HostParts::prefetch_after(const std::uint64_t* settled, std::uint64_t start) const {
  constexpr std::size_t kAhead = 8;
  const auto next = static_cast<std::size_t>(settled - settled_.data()) + 1;
  for (std::size_t index = next; index < std::min(next + kAhead, groups_.size()); ++index) {
    groups_[index]->prefetch(start);
  }
}

template <bool (HostParts::*Method)(std::int64_t)>
bool HostParts::call(mpistream_handle handle, long long part) noexcept {
  HostParts& parts = *reinterpret_cast<const Entry*>(handle)->parts;  // NOLINT(*-no-int-to-ptr)
  try {
    return (parts.*Method)(part);
  } catch (const std::exception& error) {
    if (Stream* stream = parts.stream_) stream->fail(Error(MS_ERR_INTERNAL, error.what()));
    return false;
  }
}

HostParts::HostParts(Layout layout, std::vector<Lane> groups)
    : Partitions(std::move(layout), groups.size()),
      entry_{{call<&HostParts::ready>, call<&HostParts::arrived>, call<&HostParts::wait>}, this} {
  for (Lane& lane : groups) {
    const std::size_t index = groups_.size();
    const std::uint64_t left = layout_.parts - index * layout_.group_parts;
    groups_.push_back(std::make_unique<Group>(*this, std::move(lane), &settled_[index],
                                              std::min(layout_.group_parts, left)));
  }
}

std::vector<Lane> HostParts::group_lanes() {
  std::vector<Lane> lanes;
  lanes.reserve(groups_.size());
  for (std::uint32_t index = 0; index < groups_.size(); ++index) {
    lanes.push_back(
        {.channel = index, .close = {&settled_[index]}, .driver = groups_[index].get()});
  }
  return lanes;
}

bool HostParts::refuse(mpistream_private::Misuse misuse, std::int64_t part) {
  if (is_misused_.exchange(true)) return false;
  fault_->misuse = misuse;
  fault_->part = part;
  __atomic_store_n(&fault_->alarm, Word{3} << 62, __ATOMIC_RELEASE);  // pairs with find_misuse()
  Stream* stream = stream_;
  if (const auto error = find_misuse(); error && stream != nullptr) stream->fail(*error);
  return false;
}

bool HostParts::is_in_order(std::int64_t part, bool is_send) {
  if (is_send != layout_.is_send) return refuse(mpistream_private::kWrongEnd, part);
  if (static_cast<Word>(part) >= layout_.parts) return refuse(mpistream_private::kOutOfRange, part);
  const Stream* stream = stream_;
  if (stream == nullptr || start() == 0) return refuse(mpistream_private::kNotStarted, part);
  return stream->failure() == nullptr;
}

// Returns whether the part was unmarked. An exchange would wait for the last part's flag to reach
// the peer, so it is used only once two threads have marked parts in one start.
bool HostParts::claim(std::int64_t part, std::uint64_t number) {
  static thread_local char thread;
  std::uint64_t& mark = marked_[part];
  if (marker_.load(std::memory_order_relaxed) == &thread &&
      marker_start_.load(std::memory_order_relaxed) == number &&
      !has_many_markers_.load(std::memory_order_relaxed)) {
    const bool was_unmarked = __atomic_load_n(&mark, __ATOMIC_RELAXED) != number;
    __atomic_store_n(&mark, number, __ATOMIC_RELAXED);
    return was_unmarked;
  }
  if (!has_many_markers_) {
    if (marker_start_.exchange(number) == number) has_many_markers_ = true;
    marker_.store(&thread, std::memory_order_relaxed);
  }
  return __atomic_exchange_n(&mark, number, __ATOMIC_RELAXED) != number;
}

bool HostParts::ready(std::int64_t part) {
  if (!is_in_order(part, true)) return false;
  const std::uint64_t number = start();
  if (executable_.load()->finishes() == number) return refuse(mpistream_private::kNotStarted, part);
  if (!claim(part, number)) return refuse(mpistream_private::kMarkedTwice, part);
  if (!groups_.empty()) catch_up(groups_[part / layout_.group_parts]->mark(number), number);
  return true;
}

// A part that is written directly is held until its receive starts. One that leaves shows that.
void HostParts::catch_up(Group::Marked latest, std::uint64_t number) {
  if (latest == Group::Marked::kHeld) held_in_.store(number, std::memory_order_relaxed);
  if (latest != Group::Marked::kSent || held_in_.load(std::memory_order_relaxed) != number) return;
  held_in_.store(0, std::memory_order_relaxed);
  for (const auto& group : groups_) group->drive();
}

std::optional<std::uint32_t> HostParts::missing_group(std::int64_t part) {
  const std::uint64_t number = start();
  const std::uint64_t bytes = groups_.empty() ? 0 : layout_.part_bytes;
  const std::uint64_t end =
      bytes == 0 ? groups_.size() : ((part + 1) * bytes - 1) / layout_.group_bytes + 1;
  for (auto index = bytes == 0 ? 0 : part * bytes / layout_.group_bytes; index < end; ++index) {
    groups_[index]->drive();
    if (!groups_[index]->has_finished(number)) return index;
  }
  return std::nullopt;
}

bool HostParts::arrived(std::int64_t part) {
  if (!is_in_order(part, false)) return false;
  if (!missing_group(part)) return true;
  stream_.load()->advance_in_kernel();  // The peer may be waiting for one of our messages.
  return false;
}

// The peer may itself be waiting for one of our messages, so this advances all that are in flight.
bool HostParts::wait(std::int64_t part) {
  constexpr unsigned kPollsPerAdvance = 16;
  if (!is_in_order(part, false)) return false;
  std::optional<std::uint32_t> group = missing_group(part);
  if (!group) return true;
  Stream& stream = *stream_;
  const Program& program = executable_.load()->program();
  Stall stall(stream.timeout());
  Backoff backoff(program.drivers.empty() ? Backoff::Polls::kWatch : Backoff::Polls::kMoveData);
  for (unsigned polls = 1; group; group = missing_group(part), ++polls) {
    if (polls % kPollsPerAdvance == 0 && stream.advance_in_kernel()) {
      stall.clear();
      backoff.reset();
    } else if (backoff.pause()) {
      const auto look = [&] { return Stuck{program.diagnostics, start(), {*group}, 1}; };
      const auto find_fault = [&] { return program.diagnostics->find_fault(); };
      if (const auto error = stall.review(backoff.now(), look, find_fault)) stream.fail(*error);
      if (stream.failure() != nullptr) return false;
    }
  }
  return true;
}

}  // namespace ms
