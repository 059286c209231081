// What the host lays out for the device kernel. It is compiled on both sides, and at run time on
// the device's, so it includes nothing.
#ifndef MS_STREAM_GPU_TABLES_HPP
#define MS_STREAM_GPU_TABLES_HPP

struct ms_coding;

#include "element_table.hpp"

namespace ms_device {

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr u32 kMostAxes = 8;       // that are not contiguous
constexpr u32 kMostRequests = 64;  // in one launch
constexpr u32 kMostRings = 4;
constexpr u32 kMostReported = 4;
constexpr u32 kMostThreads = 512;
// Enough to fill a link between GPUs, and few enough for the user's kernels to run beside them.
constexpr u32 kMostBlocks = 32;

// ---- Copies and reductions ----

enum Op : u32 { kCopy, MS_OPS(MS_ENUMERATOR) };
enum Element : u32 { MS_ELEMENTS(MS_ENUMERATOR) };

struct Axis {
  u64 count;
  u64 reciprocal;  // (2^64 - 1) / count, since a GPU multiplies far faster than it divides
  i64 to_stride, from_stride;
};

struct Row {
  i64 to, from;
};

struct Move {
  char* to;
  const char* from;
  u64 offset;  // in its lane's message
  u64 bytes;
  u32 unit;  // bytes that a thread takes at once; every bound is a multiple
  Op op;
  Element element;

  // base/fold.hpp. Otherwise an op combines the source into the target.
  u32 is_fold, divisor, terms, headroom;
  u32 element_size, wide_size;
  bool is_target_wide, is_with_wide, is_source_wide;
  bool is_extended;  // a product that needs base/partials.hpp
  const char* with;

  const ms_coding* coding;  // if not null, it is that step and no copy

  const Row* rows;  // if not null, an outermost axis whose places are listed
  u32 axis_count;
  Axis axes[kMostAxes + 1];  // innermost first, beginning with the units of a contiguous run
};

// ---- Small messages (transport/packets.hpp) ----

// One side of a word copy is an address, with one of these in its two low bits.
enum Side : u64 {
  kAligned,    // four bytes
  kScattered,  // four addresses, of a byte each or null
  kPacket,     // a packet of the first slot
  kNothing
};

// The host works out the addresses of each word, so a thread needs one load to find its work.
struct alignas(16) WordCopy {
  u64 to, from;
};

constexpr u32 kPacketRun = 32;
constexpr u32 kWordsPerBlock = 2048;

// ---- Lanes (transport/lane.hpp) ----

struct Flag {
  enum Kind : u64 { kCounter, kDoorbell, kInPacket };

  u64* word;  // null if there is none
  u64 slot_stride;
  i64 lag;
  Kind kind;
};

struct Request;

// Each piece is cut into chunks, which any block may copy. A chunk copies its words first.
struct Lane {
  Flag open, gate, signal, close;
  const WordCopy* words;
  const Move* moves;
  u32 word_count, move_count;
  u32 receives_words;
  u32 is_ordered;          // its moves may overlap, and so run one after another
  u32 has_piece_per_move;  // which keeps that order between blocks
  u32 stages_target, stages_source;
  u32 channel, is_piped, closes_at_wait;
  u64 bytes, pieces, piece_bytes;
  u64 chunks, chunk_bytes;  // in a piece; no chunks if there is nothing to copy
  u64 slots, slot_stride;
  u64* length;
  u64* intent;
  u64* revocable_gate;
  u64* peer_intent;
  u64* alarm;
  Flag early;
  u64 early_pieces;

  // Set when its round opens, and then the business of one thread.
  Request* request;
  Lane* next;
  u64 count, slot;  // pieces so far across starts, and the next one's slot
  u64 piece;        // of this start
  u64 is_finished;
};

// What a revision replaces.
struct Course {
  Lane* lanes;
  const u32* round_ends;
  const Move* moves;  // of all the lanes, in order
  u32 lane_count, round_count, move_count;
};

// Steps of a request, in host memory.
struct Marks {
  u64 started, awaited;  // only if it is traced
  u64 finished;
};

// The counts are kept here, and not in a launch, so one graph is right for every replay.
struct alignas(16) Request : Course {
  u64 started, awaited, finished;
  Marks* marks;
  u32 is_traced;
  u32 is_on_fast_path;  // it has sent its words, and none of its lanes is open
  u32 round, unfinished_lanes;
  u64* pieces_by_channel;  // of pipes
};

// ---- Streams and launches ----

// In host memory, for a thread that watches the stream without calling the driver.
struct Status {
  enum Abort : u64 { kGoOn, kGiveUpWaits, kGiveUpRevoking };

  u64 abort;     // written by the host
  u64 followed;  // likewise: how many of the host's events have come to pass

  u64 launches;   // that have ended
  u64 restarted;  // the address of a request that was started again before it had finished

  u64 report;  // zero unless a wait is stuck; then it grows while the kernel keeps polling
  u64 progress;
  u64 request, step;
  u64 lane_count, channels[kMostReported];
};

// One piece of a lane, on offer to all the blocks of a launch.
struct Job {
  const Lane* lane;
  u64 piece, slot, step;
  u64 copied;  // chunks
};

struct Queue {
  enum : u64 { kFailed = 1, kFreed = 2 };

  u64 health;  // with either of those, launches do nothing
  u64 launches, progress;
  u64 departures;               // of the blocks of a launch on the fast path
  u64 tickets, leading_ticket;  // the blocks of any other launch each take one

  // Each thread of the leading block has one of each.
  Lane* open_lanes[kMostThreads];
  u64 unclaimed[kMostThreads];  // chunks of its job; signed
  Job jobs[kMostThreads];
};

// The fast path's words lie this far behind a request: those that it sends, then those it receives.
constexpr u64 kWordsOffset = 256;
static_assert(sizeof(Request) <= kWordsOffset);

struct Entry {
  Request* request;
  u32 sends, receives;
};

struct Launch {
  enum Mode : u32 { kLanes, kFastPath, kRevoke };

  Queue* queue;
  Status* status;
  Mode mode;
  u32 starts, waits;  // either or both
  u32 entry_count, ring_count;
  u64 followed;  // a wait also lasts until the status has this many
  Request* rings[kMostRings];
  Entry entries[kMostRequests];
};
// HIP blocks its caller at 768 KiB of pending arguments, and adds 256 bytes to each launch's. That
// must not come before a full backlog of 512.
static_assert(sizeof(Launch) <= 1280);

}  // namespace ms_device

#endif
