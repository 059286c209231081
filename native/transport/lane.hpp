// What a transport asks of a stream. One side of one message is a lane: five steps, each of them
// optional, in a fixed order.
//
//     raise `open`;  for each piece { await `gate`;  `copy`;  raise `signal` };  await `close`
//
// Flags only ever grow. `open` and `close` count starts, `gate` and `signal` count pieces, both
// from 1 and across starts. A lane is plain data, so any stream can run any transport's lanes.
//
// A pipe is a channel that many lanes take turns on. There all four flags count the pipe's pieces,
// and `open` is raised before each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/copy.hpp"
#include "base/tally.hpp"
#include "transport/shuttle.hpp"

namespace ms {

inline constexpr std::size_t kCacheLine = 64;

struct Signal {
  std::uint64_t* flag = nullptr;
  std::size_t slot_stride = 0;  // in words, where every slot has its own flag
  bool is_doorbell = false;     // a device register that adds what is stored: store 1
  bool is_packet = false;       // transport/packets.hpp
};

struct Gate {
  const std::uint64_t* flag = nullptr;
  std::size_t slot_stride = 0;
  std::int64_t lag = 0;  // opens when the flag is within this many of the count
  bool is_packet = false;
};

// How a receiver on a GPU takes its buffer back from a sender that writes it directly. Both words
// lie on the sender's GPU.
struct Revocation {
  std::uint64_t* gate = nullptr;
  const std::uint64_t* intent = nullptr;
};

// Revocation for host ranks. Either the sender sees is_withdrawn, or the receiver sees is_writing.
struct WriteGuard {
  std::uint32_t is_writing, is_withdrawn;
};

// Software that stands between a lane's flags and the network. A thread that waits for the lane
// may drive it, which saves a switch to the transport's own thread.
class Driver {
 public:
  // Returns whether a long transfer moved, which its flags do not show.
  virtual bool drive() noexcept = 0;

 protected:
  ~Driver() = default;
};

// Piece k goes through slot k % count of a staging buffer.
struct Slots {
  std::uint64_t count = 1;
  std::size_t stride = 0;
};

// Whole pages of host memory that a lane touches, which a GPU must map.
struct HostMemory {
  std::span<std::byte> pages;
  bool is_register = false;
};

struct Lane {
  enum class Staging : std::uint8_t { kNone, kTarget, kSource };
  static constexpr std::uint32_t kLocal = -1;

  std::uint32_t channel = kLocal;  // its number in the request
  bool is_piped = false;

  Signal open;
  Gate gate;
  Copy copy;
  Signal signal;
  Gate close;

  std::size_t bytes = 0;  // how much of `copy` to run; a receive may be larger than its message
  std::uint64_t pieces = 1;
  std::size_t piece_bytes = 0;       // used only where there are several
  Staging staging = Staging::kNone;  // which side of `copy` moves from slot to slot
  Slots slots;
  bool is_read_by_peer = false;  // the copy's target is read next on another core
  WriteGuard* guard = nullptr;   // set if that target is the peer's own buffer

  std::byte* first_slot = nullptr;  // for a pipe, whose own lane has no copy yet
  std::uint64_t* length = nullptr;  // gets each piece's bytes, before its signal

  // On the host, a message may pass through a shuttle's block in place of the slots.
  Shuttle* shuttle = nullptr;
  Shuttle::Block* shuttled = nullptr;  // two words that the ends share, for even and odd starts

  // These are for GPU streams alone. With `packets`, the staged side of `copy` travels in them.
  std::uint64_t* packets = nullptr;
  std::uint64_t* intent = nullptr;  // gets each piece's count, before the gate is passed
  Revocation revocation;

  // For core/audit.hpp. A lane with an alarm copies nothing: it sets the alarm if the two sides of
  // its copy differ, or if `early` is open for more pieces than its starts so far have had. A
  // transport sets `early` where its gate would not show such a piece.
  bool closes_at_wait = false;
  std::uint64_t* alarm = nullptr;
  Gate early;
  std::uint64_t early_pieces = 0;

  // For counts that are made in the stream (base/tally.hpp). A lane with a `block` is counted: its
  // copy spans whole buffers, and each start's tally picks the part to run. Until then, `bytes` is
  // an estimate.
  const ms_tally::Tally* tally = nullptr;  // runs in place of a copy
  const ms_tally::Block* block = nullptr;
  std::size_t row_bytes = 0;
  bool is_padded = false;
  bool is_fork = false;  // stream/planner.hpp

  std::vector<HostMemory> host_memory;
  Driver* driver = nullptr;
};

}  // namespace ms
