// The fast path, for requests that are one round of small messages and then a little local work:
// most halos, and small all-reduces. Each block sends a fixed share of their words, and then polls
// for a share. It needs no fence and no lane, and on one block not even an atomic operation.
//
// A block polls only briefly, as the words may be due from a block that is not resident yet. If
// some are late, the last block to finish hands the requests to the leader's loop.
#ifndef MS_STREAM_GPU_FAST_PATH_CUH
#define MS_STREAM_GPU_FAST_PATH_CUH

#include "copy.cuh"
#include "packets.cuh"
#include "requests.cuh"

namespace ms_device {

enum class Outcome { kLeftToOthers, kDone, kLate };

// Deals the words to the blocks in shares, and calls `body(request, words, count)` for our shares.
template <bool Receives, class Body>
MS_INLINE void each_share(const Launch& launch, Body body) {
  u32 turn = 0;
  MS_ROLLED
  for (u32 index = 0; index < launch.entry_count; ++index) {
    const Entry& entry = launch.entries[index];
    const char* table = reinterpret_cast<const char*>(entry.request) + kWordsOffset;
    const WordCopy* words = reinterpret_cast<const WordCopy*>(table) + (Receives ? entry.sends : 0);
    const u32 count = Receives ? entry.receives : entry.sends;
    MS_ROLLED
    for (u32 first = 0; first < count; first += kWordsPerBlock) {
      if (turn == blockIdx.x) {
        body(*entry.request, words + first,
             static_cast<u32>(lesser(count - first, kWordsPerBlock)));
      }
      turn = turn + 1 == gridDim.x ? 0 : turn + 1;
    }
  }
}

// Counts this block as finished. The last block learns whether any block's words were late.
MS_INLINE Outcome depart(Queue& queue, bool is_late) {
  constexpr u64 kLateBlock = u64{1} << 32;
  __shared__ u64 departures;
  if (gridDim.x == 1) return is_late ? Outcome::kLate : Outcome::kDone;
  if (threadIdx.x == 0) {
    const u64 own = is_late ? kLateBlock + 1 : 1;
    // Orders every block's reads and writes before the last block's.
    departures = fetch_add<kAcquireRelease, kGpu>(queue.departures, own) + own;
  }
  __syncthreads();
  if (departures % kLateBlock != gridDim.x) return Outcome::kLeftToOthers;
  if (threadIdx.x == 0) store<kRelaxed, kGpu>(queue.departures, 0);
  return departures < kLateBlock ? Outcome::kDone : Outcome::kLate;
}

// Runs the local copies and folds that follow the messages. The request lists their moves in order.
MS_INLINE void run_local_work(const Launch& launch) {
  MS_ROLLED
  for (u32 index = 0; index < launch.entry_count; ++index) {
    const Request& request = *launch.entries[index].request;
    MS_ROLLED
    for (u32 number = 0; number < request.move_count; ++number) {
      const Move& move = request.moves[number];
      run_part(move, {move.to, move.from, 0, move.bytes});
      __syncthreads();
    }
  }
}

MS_INLINE Outcome run_fast_path(const Launch& launch) {
  Queue& queue = *launch.queue;
  const bool has_failed = queue.health != 0;
  if (launch.starts) {
    each_share<false>(launch, [&](const Request& request, const WordCopy* words, u32 count) {
      const bool is_idle = !is_in_flight(request);
      send_words(words, count, request.started + 1, is_idle && !has_failed);
    });
  }
  __syncthreads();  // orders the sends before the receives, as a rank may send to itself
  bool is_late = has_failed;
  if (launch.waits) {
    each_share<true>(launch, [&](const Request& request, const WordCopy* words, u32 count) {
      is_late = is_late || !receive_words(words, count, request.started + launch.starts);
    });
  }
  const Outcome outcome = depart(queue, __syncthreads_or(is_late));
  if (outcome == Outcome::kLeftToOthers) return outcome;
  if (has_failed) return Outcome::kDone;

  const bool finishes = launch.waits && outcome == Outcome::kDone;
  bool is_refused = false;
  bool has_moves = false;
  for (u32 index = threadIdx.x; index < launch.entry_count; index += blockDim.x) {
    Request& request = *launch.entries[index].request;
    if (launch.starts && !count_start(request, *launch.status)) is_refused = true;
    request.is_on_fast_path = !finishes;
    has_moves |= request.move_count > 0;
  }
  if (__syncthreads_or(is_refused)) {
    if (threadIdx.x == 0) queue.health = Queue::kFailed;
    return Outcome::kDone;
  }
  if (!finishes) return outcome;
  if (__syncthreads_or(has_moves)) run_local_work(launch);
  for (u32 index = threadIdx.x; index < launch.entry_count; index += blockDim.x) {
    count_wait(*launch.entries[index].request);
    count_finish(*launch.entries[index].request);
  }
  return Outcome::kDone;
}

}  // namespace ms_device

#endif
