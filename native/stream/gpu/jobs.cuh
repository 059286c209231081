// How the blocks of a launch share the copying. Each thread of the leading block may post one job
// at a time. Any block claims its chunks, the leader included, so the leader waits only for blocks
// that are running.
#ifndef MS_STREAM_GPU_JOBS_CUH
#define MS_STREAM_GPU_JOBS_CUH

#include "copy.cuh"
#include "counted.cuh"
#include "packets.cuh"

namespace ms_device {

// This is added to a job's count of copied chunks if some of its packets have not yet arrived.
constexpr u64 kIncomplete = u64{1} << 62;

MS_INLINE void post_job(Queue& queue, const Lane& lane, u64 step) {
  Job& job = queue.jobs[threadIdx.x];
  job.lane = &lane;
  job.piece = lane.piece;
  job.slot = lane.slot;
  job.step = step;
  store<kRelaxed, kGpu>(job.copied, 0);
  // Orders the job, and every buffer access that the leader has observed, before any claim.
  store<kRelease, kGpu>(queue.unclaimed[threadIdx.x], lane.chunks);
}

MS_INLINE u64 chunks_copied(const Queue& queue) {
  // Orders the blocks' copies before the flags and jobs with which the leader follows them.
  return load<kAcquire, kGpu>(queue.jobs[threadIdx.x].copied);
}

MS_INLINE u32 first_move_to_reach(const Lane& lane, u64 offset) {
  u32 low = 0;
  for (u32 high = lane.move_count; high - low > 1;) {
    const u32 middle = (low + high) / 2;
    (lane.moves[middle].offset <= offset ? low : high) = middle;
  }
  return low;
}

MS_INLINE void compare(const Part& part, u64& alarm) {
  MS_ROLLED
  for (u64 at = part.begin + threadIdx.x; at < part.end; at += blockDim.x) {
    if (part.to[at] != part.from[at]) store_relaxed(alarm, 1);
  }
}

MS_INLINE void run_moves(const Job& job, u64 chunk) {
  const Lane& lane = *job.lane;
  const u64 piece_begin =
      lane.has_piece_per_move ? lane.moves[job.piece].offset : job.piece * lane.piece_bytes;
  const u64 piece_end =
      piece_begin + (lane.has_piece_per_move ? lane.moves[job.piece].bytes : lane.piece_bytes);
  const u64 begin = piece_begin + chunk * lane.chunk_bytes;
  const u64 end = lesser(lesser(begin + lane.chunk_bytes, piece_end), lane.bytes);
  const auto to_slot = static_cast<i64>(job.slot * lane.slot_stride - piece_begin);

  for (u32 number = first_move_to_reach(lane, begin); number < lane.move_count; ++number) {
    const Move& move = lane.moves[number];
    if (move.offset >= end) break;
    if (move.offset + move.bytes <= begin) continue;
    const Part part{move.to + (lane.stages_target ? to_slot : 0),
                    move.from + (lane.stages_source ? to_slot : 0),
                    begin - lesser(begin, move.offset), lesser(end - move.offset, move.bytes)};
    if (lane.alarm != nullptr) {
      compare(part, *lane.alarm);
    } else {
      run_part(move, part);
    }
    if (lane.is_ordered) __syncthreads();
  }
}

// Returns false if some of the chunk's packets have not yet arrived.
MS_INLINE bool run_chunk(const Job& job, u64 chunk) {
  const Lane& lane = *job.lane;
  if (lane.receives_words) {
    if (!__syncthreads_and(receive_words(lane.words, lane.word_count, job.step))) return false;
  } else {
    send_words(lane.words, lane.word_count, job.step, true);
  }
  if (lane.tally != nullptr) {
    run_tally(lane, job.step);
  } else if (lane.detour != nullptr) {
    fetch_detour(lane);
  } else {
    run_moves(job, chunk);
  }
  return true;
}

// Claims and copies one chunk, if any is unclaimed. All threads of the block call this.
MS_INLINE void take_chunk(Queue& queue) {
  constexpr u32 kNobody = ~0U;
  __shared__ u32 best_rank;
  __shared__ i64 chunk;

  const bool sees_job = static_cast<i64>(load<kRelaxed, kGpu>(queue.unclaimed[threadIdx.x])) > 0;
  if (threadIdx.x == 0) best_rank = kNobody;
  if (!__syncthreads_or(sees_job)) return;

  // Each block prefers a different job, so that the blocks spread over the jobs.
  const u32 rank = (threadIdx.x - blockIdx.x) % kMostBlocks * kMostThreads + threadIdx.x;
  if (sees_job) atomicMin(&best_rank, rank);
  __syncthreads();
  const u32 chosen = best_rank % kMostThreads;
  if (threadIdx.x == chosen) {
    // Orders the claim before our reads of the job, which may be a newer one than we saw.
    chunk = static_cast<i64>(fetch_add<kAcquire, kGpu>(queue.unclaimed[chosen], ~u64{0})) - 1;
  }
  __syncthreads();
  if (chunk < 0) return;

  Job& job = queue.jobs[chosen];
  const bool is_complete = run_chunk(job, job.lane->chunks - 1 - chunk);
  __syncthreads();
  if (threadIdx.x != chosen) return;
  // Orders this block's copy before the count.
  fetch_add<kRelease, kGpu>(job.copied, is_complete ? 1 : kIncomplete);
}

}  // namespace ms_device

#endif
