// The tables that the host lays out for the device kernel. Both compile this file. It includes
// nothing, because the device's copy is compiled at run time.
#ifndef MS_STREAM_GPU_TABLES_HPP
#define MS_STREAM_GPU_TABLES_HPP

struct ms_coding;

#include "element_table.hpp"

namespace ms_device {

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr u32 kMostAxes = 8;       // not counting a contiguous run
constexpr u32 kMostRequests = 64;  // in one launch
constexpr u32 kMostRings = 4;
constexpr u32 kMostReported = 4;
constexpr u32 kMostThreads = 512;
constexpr u32 kMostLoops = 256;  // in one stream at once
// This many blocks fill a link between GPUs, and leave room for the user's kernels.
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
  u64 offset;  // where the move begins in its lane's message
  u64 bytes;
  u32 unit;  // the bytes in one access; every address and bound is a multiple
  Op op;
  Element element;

  // These describe a fold (base/fold.hpp). Without one, `op` combines the source into the target.
  u32 is_fold, divisor, terms, headroom;
  u32 element_size, wide_size;
  bool is_target_wide, is_with_wide, is_source_wide;
  bool is_extended;  // a product that needs base/partials.hpp
  const char* with;

  const ms_coding* coding;  // if not null, the move runs this codec step and copies nothing

  const Row* rows;  // if not null, the offsets along an irregular outermost axis
  u32 axis_count;
  Axis axes[kMostAxes + 1];  // innermost first, beginning with the units of a contiguous run
};

// ---- Small messages (transport/packets.hpp) ----

// One side of a word copy is an address, with one of these in its two low bits.
enum Side : u64 {
  kAligned,    // the address of four aligned bytes
  kScattered,  // the address of four pointers, each to one byte or null
  kPacket,     // the address of a packet in the first slot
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

  u64* word;  // null if the lane has no such flag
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
  u32 has_piece_per_move;  // keeps that order when several blocks share the moves
  u32 stages_target, stages_source;
  u32 channel, is_piped, closes_at_wait;
  u64 bytes, pieces, piece_bytes;
  u64 chunks, chunk_bytes;  // for each piece; `chunks` is 0 if there is nothing to copy
  u64 slots, slot_stride;
  u64* length;
  u64* intent;
  u64* revocable_gate;
  u64* peer_intent;
  u64* alarm;
  Flag early;
  u64 early_pieces;

  // These are set when the lane's round opens, and then belong to one thread of the leader.
  Request* request;
  Lane* next;
  u64 count, slot;  // pieces so far across starts, and the next one's slot
  u64 piece;        // the next piece of this start
  u64 is_finished;
};

// The part of a request that a revision replaces.
struct RoundTables {
  Lane* lanes;
  const u32* round_ends;
  const Move* moves;  // of all the lanes, in order
  u32 lane_count, round_count, move_count;
};

// A request's counts, which the kernel publishes in host memory.
struct Marks {
  u64 started, awaited;  // written only if the request is traced
  u64 finished;
};

struct Status;

// The counts live here and not in a launch's arguments, so one graph suits every replay.
struct Counts {
  u64 started, awaited, finished;
  Status* status;  // of the stream that started it, for a user's kernel that waits
};

struct alignas(16) Request : RoundTables, Counts {
  Marks* marks;
  u32 is_traced;
  u32 is_on_fast_path;  // it has sent its words, and none of its lanes is open
  u32 round, unfinished_lanes;
  u64* pieces_by_channel;  // the pieces that each pipe has carried
};

// ---- Streams and launches ----

// This lies in host memory, so that a thread can watch the stream without calling the driver.
struct Status {
  enum Abort : u64 { kGoOn, kGiveUpWaits, kGiveUpRevoking };

  u64 abort;     // written by the host
  u64 followed;  // written by the host: how many events of host queues have completed
  u64 released;  // written by the host: how many loops its thread has finished (looper.hpp)

  u64 launches;   // the launches that have ended
  u64 restarted;  // the address of a request that was started again before it had finished

  u64 report;  // zero unless a wait is stuck; then it grows while the kernel keeps polling
  u64 progress;
  u64 request, step;
  u64 lane_count, channels[kMostReported];

  u64 loops[kMostLoops];  // the progress of each, as base/loop.hpp defines it
};

// The loop that a stream is running.
struct Loop {
  const unsigned char* flag;
  u64 flag_bytes, times;
  u64* progress;
  u64 replays;
  u64 launches;  // the queue's, when the loop began
};

// One piece of a lane, whose chunks any block of the launch may claim.
struct Job {
  const Lane* lane;
  u64 piece, slot, step;
  u64 copied;  // the chunks that have been copied
};

struct Queue {
  enum : u64 { kFailed = 1, kFreed = 2 };

  u64 health;  // launches do nothing once kFailed or kFreed is set
  u64 launches, progress;
  u64 departures;               // counts the blocks that have finished the fast path
  u64 tickets, leading_ticket;  // elect the leader; see help_leader() in advance.cu
  Loop loop;

  // Each thread of the leading block owns one element of each array.
  Lane* open_lanes[kMostThreads];
  u64 unclaimed[kMostThreads];  // the job's unclaimed chunks, as a signed number
  Job jobs[kMostThreads];
};

// A request's word copies begin this many bytes after it: first the sends, then the receives.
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
  u64 followed;  // the launch also waits until Status::followed reaches this
  Request* rings[kMostRings];
  Entry entries[kMostRequests];
};
// HIP adds 256 bytes to each launch's arguments, and blocks its caller once 768 KiB are pending. A
// full backlog of 512 launches must stay within that.
static_assert(sizeof(Launch) <= 1280);

// The arguments of the kernels in loop.cuh.
struct LoopLaunch {
  enum Mode : u64 { kCheck, kBegin, kBeginAndHold };

  Queue* queue;
  Status* status;
  Mode mode;
  Loop loop;      // to begin
  u64 number;     // a hold lasts until Status::released reaches this
  u64 condition;  // the handle of a WHILE node
};

}  // namespace ms_device

#endif
