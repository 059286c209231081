#include "core/audit.hpp"

#include "gpu/memory.hpp"

namespace ms {
namespace {

// Returns the memory that must not change during a start. An in-place collective has none, since it
// writes its own send buffer. For a broadcast's root, that memory is the output.
Payload::Run only_read_by(const ms_schedule& schedule) {
  const auto bytes = [&](ms_buffer buffer) {
    return std::span(static_cast<std::byte*>(schedule.buffers[buffer]),
                     static_cast<std::size_t>(schedule.lengths[buffer] * schedule.itemsize));
  };
  const std::span input = bytes(MS_INPUT);
  const std::span output = bytes(MS_OUTPUT);
  const auto writes = [](const ms_step& step) {
    return step.target_buffer == MS_OUTPUT && step.count > 0;
  };
  if (input.empty() && schedule.is_replannable == 0 &&
      std::none_of(schedule.steps, schedule.steps + schedule.step_count, writes)) {
    return {output.data(), output.size()};
  }
  const bool are_apart =
      input.data() + input.size() <= output.data() || output.data() + output.size() <= input.data();
  return {input.data(), are_apart ? input.size() : 0};
}

Lane lane_that_runs(Copy copy, std::uint64_t* alarm = nullptr) {
  const std::size_t bytes = copy.bytes();
  return {.copy = std::move(copy), .bytes = bytes, .alarm = alarm};
}

}  // namespace

Audit::Audit(const ms_request_spec& spec, const BoundSchedule& bound) {
  if (bound.rounds.empty()) return;
  // A schedule with regions may pack them into its input buffer, so that buffer is not checked.
  if (spec.schedule->region_count == 0) sent_.add(only_read_by(*spec.schedule));
  for (const Transfer& send : bound.rounds.front().sends) {
    for (const Region& region : send.payload.regions()) sent_.add(region);
  }
  if (sent_.bytes() == 0) return;
  const Place place = to_place(spec.place);
  copies_ = place.is_gpu() ? gpu::allocate(place, 2 * sent_.bytes(), gpu::Sharing::kPrivate)
                           : std::shared_ptr<std::byte>(new std::byte[2 * sent_.bytes()],
                                                        std::default_delete<std::byte[]>());
}

void Audit::enlist_in(Program& program, std::span<const std::unique_ptr<Link>> links) {
  program.host_memory.push_back({alarms_.span()});
  for (const auto& link : links) {
    if (link->is_send() || link->terms().mode != Mode::kReady) continue;
    const Lane& lane = link->lane();
    tripwires_.push_back({.alarm = &alarms_->early,
                          .early = lane.early.flag != nullptr ? lane.early : lane.gate,
                          .early_pieces = lane.pieces});
  }
}

void Audit::surround(Rounds& rounds) const {
  if (rounds.lanes.empty() || (!copies_ && tripwires_.empty())) return;
  const auto add_round = [&](std::span<const Lane> lanes) {
    if (lanes.empty()) return;
    rounds.lanes.insert(rounds.lanes.end(), lanes.begin(), lanes.end());
    rounds.ends.push_back(rounds.lanes.size());
  };
  add_round({{Lane{.closes_at_wait = true}}});
  add_round(tripwires_);
  if (!copies_) return;

  std::byte* second = copies_.get() + sent_.bytes();
  rounds.lanes.insert(rounds.lanes.begin(), lane_that_runs(sent_.pack(copies_.get())));
  for (std::size_t& end : rounds.ends) ++end;
  add_round({{lane_that_runs(sent_.pack(second))}});
  Copy comparison;
  comparison.append(second, copies_.get(), sent_.bytes());
  add_round({{lane_that_runs(std::move(comparison), &alarms_->changed)}});
}

void Audit::verify(const std::string& name) const {
  if (__atomic_load_n(&alarms_->changed, __ATOMIC_RELAXED) != 0) {
    throw Error(MS_ERR_USAGE, name,
                ": the send buffer was changed between a start and its wait (MPISTREAM_CHECK)");
  }
  if (__atomic_load_n(&alarms_->early, __ATOMIC_RELAXED) != 0) {
    throw Error(MS_ERR_USAGE, name,
                ": the ready send broke its promise, as a message arrived before the wait for the "
                "one before it had run (MPISTREAM_CHECK)");
  }
}

}  // namespace ms
