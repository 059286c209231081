// The flags by which GPUs, NICs and the host hand buffers to each other. All of the kernel's
// system-wide ordering is here. A flag in a packet hands over no buffer, and so needs no ordering.
#ifndef MS_STREAM_GPU_FLAGS_CUH
#define MS_STREAM_GPU_FLAGS_CUH

#include "packets.cuh"

namespace ms_device {

// The host's abort word lies across PCIe, so a loop reads it only once in this many polls.
constexpr u64 kPollsPerAbortCheck = 2048;

MS_INLINE u64& word_of(const Flag& flag, u64 slot) { return flag.word[slot * flag.slot_stride]; }

MS_INLINE bool has_reached(u64 value, u64 count, i64 lag) {
  return static_cast<i64>(value - count) >= -lag;  // safe across a wrap
}

MS_INLINE void raise_flag(const Flag& flag, u64 slot, u64 count) {
  if (flag.word == nullptr) return;
  if (flag.kind == Flag::kInPacket)
    return store_relaxed(packet_for(flag.word, count), make_packet(0, count));
  // Orders the work on the buffer before the flag that hands it over.
  store<kRelease, kSystem>(word_of(flag, slot), flag.kind == Flag::kDoorbell ? 1 : count);
}

MS_INLINE bool is_open(const Flag& flag, u64 slot, u64 count) {
  if (flag.word == nullptr) return true;
  if (flag.kind == Flag::kInPacket)
    return has_arrived(load_relaxed(packet_for(flag.word, count)), count);
  // Orders the flag before our use of the buffer that it hands over.
  return has_reached(load<kAcquire, kSystem>(word_of(flag, slot)), count, flag.lag);
}

// Returns whether the lane may copy its next piece. A lane that writes a peer's own buffer first
// stores its intent. Then either the lane sees the gate shut, or revoke() sees the intent.
MS_INLINE bool pass_gate(const Lane& lane) {
  const u64 count = lane.count + 1;
  if (lane.intent == nullptr) return is_open(lane.gate, lane.slot, count);
  if (!has_reached(load_relaxed(*lane.gate.word), count, lane.gate.lag)) return false;
  store_relaxed(*lane.intent, count);
  // Orders the gate before our writes to the buffer, and the intent before we reread the gate.
  __threadfence_system();
  if (has_reached(load_relaxed(*lane.gate.word), count, lane.gate.lag)) return true;
  store_relaxed(*lane.intent, lane.count);
  return false;
}

// Takes a receive's buffer back from its sender, and waits for a write that is under way.
MS_INLINE void revoke(const Lane& lane, const Status& status) {
  constexpr u64 kShut = u64{3} << 62;  // as a signed number, far below any count
  store_relaxed(*lane.revocable_gate, kShut);
  __threadfence_system();  // orders the store that shuts the gate before the load of the intent
  for (u64 polls = 1; !is_open(lane.gate, 0, load_relaxed(*lane.peer_intent)); ++polls) {
    if (polls % kPollsPerAbortCheck == 0 && load_relaxed(status.abort) == Status::kGiveUpRevoking)
      return;
  }
}

}  // namespace ms_device

#endif
