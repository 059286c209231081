// The leading block of a launch runs the lanes (transport/lane.hpp) of every request that its queue
// has in flight. Open lanes are dealt out to its threads, which poll their flags in parallel and
// post their copies as jobs. Only this block touches a flag or a count.
#ifndef MS_STREAM_GPU_LEADER_CUH
#define MS_STREAM_GPU_LEADER_CUH

#include "flags.cuh"
#include "jobs.cuh"
#include "requests.cuh"

namespace ms_device {

// The leader's threads exchange this through shared memory, between two barriers.
struct Board {
  Request* openings[kMostThreads];  // a ring of requests whose current round is to be opened
  u32 opening_count;                // the ring's tail, which only grows
  u32 awaited;                      // the requests and events that the launch still waits for
  u32 is_aborted;
};
static_assert(kMostRequests <= kMostThreads);

MS_INLINE u32 round_begin(const Request& request) {
  return request.round == 0 ? 0 : request.round_ends[request.round - 1];
}

// Each thread of the leading block has one Leader.
class Leader {
 public:
  MS_INLINE Leader(Queue& queue, Board& board)
      : queue_(queue), board_(board), lanes_(queue.open_lanes[threadIdx.x]) {}

  // Returns false if the launch must fail. `starts` is false if the fast path did the starting.
  MS_INLINE bool begin(const Launch& launch, bool starts) {
    if (threadIdx.x == 0) {
      board_.opening_count = board_.is_aborted = 0;
      board_.awaited = launch.followed != 0 ? 1 : 0;
      is_following_ = launch.followed != 0;
    }
    if (__syncthreads_or(queue_.health != 0)) return false;
    bool is_refused = false;
    for (u32 index = threadIdx.x; index < launch.entry_count; index += blockDim.x) {
      Request& request = *launch.entries[index].request;
      if (starts && !count_start(request, *launch.status)) is_refused = true;
      if (starts || request.is_on_fast_path) begin_round(request, 0);
      if (!launch.waits) continue;
      count_wait(request);
      if (is_in_flight(request)) atomicAdd(&board_.awaited, 1U);
    }
    return !__syncthreads_or(is_refused);
  }

  // Runs until the starts have gone as far as they can and the waits have finished. Returns false
  // if the host has aborted the launch. A piece whose copy was posted is finished even then.
  MS_INLINE bool run(const Launch& launch) {
    bool is_starting = launch.ring_count > 0 || !launch.waits;
    u64 idle_passes = 0;
    for (bool has_moved = true;;) {
      // From here to the barrier no lane advances, so the board and the lanes can be read.
      open_rounds();
      const bool is_met = board_.awaited == 0;
      idle_passes = has_moved ? 0 : idle_passes + 1;
      if (threadIdx.x == 0) keep_host_informed(launch, idle_passes);
      const bool has_jobs = __syncthreads_or(posted_ != nullptr);

      const bool is_aborted = board_.is_aborted != 0;
      if (is_starting && !is_aborted && !has_moved && !has_jobs) {
        ring(launch);
        is_starting = false;
      }
      const bool is_ending = is_aborted || (is_met && !is_starting);
      if (is_ending && !has_jobs) return !is_aborted;
      if (has_jobs) take_chunk(queue_);
      has_moved = advance_lanes(!is_ending, !is_starting);
      has_moved = __syncthreads_or(follow(launch) || has_moved);
    }
  }

  MS_INLINE void end(const Launch& launch) {
    queue_.open_lanes[threadIdx.x] = lanes_;
    if (has_reported_) store_relaxed(launch.status->report, 0);
  }

 private:
  MS_INLINE void begin_round(Request& request, u32 round) {
    request.round = round;
    atomicAdd(&request.unfinished_lanes, request.round_ends[round] - round_begin(request));
    board_.openings[atomicAdd(&board_.opening_count, 1U) % kMostThreads] = &request;
  }

  MS_INLINE void open_rounds() {
    for (; openings_seen_ != board_.opening_count; ++openings_seen_) {
      Request& request = *board_.openings[openings_seen_ % kMostThreads];
      const u32 first = round_begin(request);
      const u32 end = request.round_ends[request.round];
      const u32 own = (threadIdx.x + blockDim.x - next_thread_) % blockDim.x;
      for (u32 index = first + own; index < end; index += blockDim.x) {
        open(request, request.lanes[index]);
      }
      next_thread_ = (next_thread_ + end - first) % blockDim.x;
    }
  }

  MS_INLINE void open(Request& request, Lane& lane) {
    lane.request = &request;
    lane.is_finished = lane.piece = 0;
    lane.count = (request.started - 1) * lane.pieces;
    if (lane.is_piped) {
      lane.count = request.pieces_by_channel[lane.channel];
      request.pieces_by_channel[lane.channel] += lane.pieces;
    }
    lane.slot = lane.count % lane.slots;
    lane.next = lanes_;
    lanes_ = &lane;
    if (lane.pieces == 0) return;  // a counted lane with no rows
    if (!request.is_on_fast_path) {
      raise_flag(lane.open, 0, lane.is_piped ? lane.count + 1 : request.started);
    } else if (lane.word_count > 0 && !lane.receives_words) {
      lane.piece = lane.pieces;
    }
  }

  MS_INLINE bool advance_lanes(bool may_post, bool is_waiting) {
    bool has_moved = false;
    for (Lane *before = nullptr, *lane = lanes_; lane != nullptr; lane = lane->next) {
      // No peer depends on our receiving its packets, so that is left until the wait.
      has_moved |= advance_pieces(*lane, may_post && (is_waiting || !lane->receives_words));
      if (!may_close(*lane)) {
        before = lane;
        continue;
      }
      if (before != nullptr) before->next = lane->next;
      if (before == nullptr) lanes_ = lane->next;
      has_moved = true;
      if (finish(*lane)) break;  // the board has room for one opening from each thread
    }
    return has_moved;
  }

  MS_INLINE bool advance_pieces(Lane& lane, bool may_post) {
    bool has_moved = false;
    if (posted_ == &lane) {
      const u64 copied = chunks_copied(queue_);
      has_moved = copied != copied_seen_ && copied != kIncomplete;
      copied_seen_ = copied;
      if (copied < lane.chunks) return has_moved;
      posted_ = nullptr;
      if (copied == kIncomplete) return false;
      finish_piece(lane);
    }
    for (; lane.piece < lane.pieces; has_moved = true) {
      if ((lane.chunks > 0 && (posted_ != nullptr || !may_post)) || !pass_gate(lane)) break;
      if (lane.chunks > 0) {
        post_job(queue_, lane, lane.request->started);
        posted_ = &lane;
        copied_seen_ = 0;
        break;
      }
      const u64 next_message = lane.request->started * lane.early_pieces + 1;
      if (lane.early.word != nullptr && is_open(lane.early, 0, next_message))
        store_relaxed(*lane.alarm, 1);
      finish_piece(lane);
    }
    return has_moved;
  }

  MS_INLINE static void finish_piece(Lane& lane) {
    if (lane.length != nullptr) {
      store_relaxed(*lane.length,
                    lesser(lane.piece_bytes, lane.bytes - lane.piece * lane.piece_bytes));
    }
    raise_flag(lane.signal, lane.slot, ++lane.count);
    if (++lane.piece < lane.pieces && lane.is_piped) raise_flag(lane.open, 0, lane.count + 1);
    lane.slot = lane.slot + 1 == lane.slots ? 0 : lane.slot + 1;
  }

  MS_INLINE static bool may_close(const Lane& lane) {
    const Request& request = *lane.request;
    if (lane.piece < lane.pieces) return false;
    if (lane.closes_at_wait && request.awaited != request.started) return false;
    return is_open(lane.close, 0, lane.is_piped ? lane.count : request.started);
  }

  // Returns whether finishing the lane has begun the request's next round.
  MS_INLINE bool finish(Lane& lane) {
    Request& request = *lane.request;
    lane.is_finished = 1;
    if (atomicAdd(&request.unfinished_lanes, ~0U) != 1) return false;
    request.is_on_fast_path = 0;
    u32 next = request.round + 1;
    if (lane.turn != nullptr) {
      static_cast<RoundTables&>(request) = lane.turn->tables;
      next = lane.turn->round;
    }
    if (next < request.round_count) {
      begin_round(request, next);
      return true;
    }
    count_finish(request);
    if (request.awaited == request.started) atomicAdd(&board_.awaited, ~0U);
    return false;
  }

  // Polls for the host queue's event that the launch waits for. Returns true when it arrives.
  MS_INLINE bool follow(const Launch& launch) {
    if (!is_following_) return false;
    if (!is_open({&launch.status->followed, 0, 0, Flag::kCounter}, 0, launch.followed))
      return false;
    is_following_ = false;
    atomicAdd(&board_.awaited, ~0U);
    return true;
  }

  // Rings the NICs' doorbells. The batch has been packed by now, so they may send it.
  MS_INLINE static void ring(const Launch& launch) {
    for (u32 index = threadIdx.x; index < launch.ring_count; index += blockDim.x) {
      Request& ring = *launch.rings[index];
      raise_flag(ring.lanes[0].signal, 0, ++ring.started);
    }
  }

  // Reports stuck waits and polls the abort word. Only the host has a clock and decides to give up.
  MS_INLINE void keep_host_informed(const Launch& launch, u64 idle_passes) {
    constexpr u64 kPassesPerReport = 64;
    if (idle_passes == 0) return void(++queue_.progress);
    if (idle_passes % kPollsPerAbortCheck == 0)
      board_.is_aborted = load_relaxed(launch.status->abort) != 0;
    if (idle_passes % kPassesPerReport != 0 || !launch.waits) return;
    for (u32 index = 0; index < launch.entry_count; ++index) {
      const Request& request = *launch.entries[index].request;
      if (is_in_flight(request)) return report(*launch.status, request, idle_passes);
    }
  }

  // Tells the host which lanes are stuck. The report is repeated, so its stores need no ordering.
  MS_INLINE void report(Status& status, const Request& request, u64 number) {
    u64 count = 0;
    for (u32 index = round_begin(request); index < request.round_ends[request.round]; ++index) {
      if (request.lanes[index].is_finished) continue;
      if (count < kMostReported)
        store_relaxed(status.channels[count], request.lanes[index].channel);
      ++count;
    }
    store_relaxed(status.lane_count, count);
    store_relaxed(status.request, reinterpret_cast<u64>(&request));
    store_relaxed(status.step, request.started);
    store_relaxed(status.progress, queue_.progress);
    store_relaxed(status.report, number);
    has_reported_ = true;
  }

  Queue& queue_;
  Board& board_;
  Lane* lanes_;
  const Lane* posted_ = nullptr;
  u64 copied_seen_ = 0;
  u32 openings_seen_ = 0;
  u32 next_thread_ = 0;  // the thread that gets the next lane
  bool is_following_ = false;
  bool has_reported_ = false;
};

}  // namespace ms_device

#endif
