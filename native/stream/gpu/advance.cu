// The device kernel, for CUDA and HIP alike. A launch starts some requests, or waits for some,
// or does both. So an exchange is one launch, whatever its neighbours and fields.
//
// Small exchanges take the fast path (fast_path.cuh). Otherwise the first block to arrive becomes
// the leader (leader.cuh), and the others help it to copy (jobs.cuh). Any one block can finish all
// the work, so no block ever waits for one that is not resident.
#if defined(__HIP__) && !defined(__HIPCC_RTC__)
#include <hip/hip_runtime.h>
#endif

#include "fast_path.cuh"
#include "leader.cuh"
#include "loop.cuh"

namespace ms_device {

MS_INLINE void lead(const Launch& launch, bool starts) {
  __shared__ Board board;
  Leader leader(*launch.queue, board);
  const bool has_failed = !leader.begin(launch, starts) || !leader.run(launch);
  leader.end(launch);
  if (has_failed && threadIdx.x == 0) launch.queue->health |= Queue::kFailed;
}

// Returns false at once in the leading block. Other blocks copy chunks until the leader has moved
// `leading_ticket` past the launch's tickets, and return true. So no counter needs a reset.
MS_INLINE bool help_leader(Queue& queue) {
  u64 ticket = 0;
  u64 leading = 0;
  if (threadIdx.x == 0) {
    ticket = fetch_add<kRelaxed, kGpu>(queue.tickets, 1);
    leading = load<kRelaxed, kGpu>(queue.leading_ticket);
  }
  if (__syncthreads_and(ticket == leading)) return false;
  while (!__syncthreads_or(leading > ticket)) {
    if (threadIdx.x == 0) leading = load<kRelaxed, kGpu>(queue.leading_ticket);
    take_chunk(queue);
  }
  return true;
}

// Takes back the buffers that peers write directly. One block runs this as a failed queue ends.
MS_INLINE void revoke_all(const Launch& launch) {
  for (u32 index = 0; index < launch.entry_count; ++index) {
    const Request& request = *launch.entries[index].request;
    for (u32 number = threadIdx.x; number < request.lane_count; number += blockDim.x) {
      const Lane& lane = request.lanes[number];
      if (lane.revocable_gate != nullptr) revoke(lane, *launch.status);
    }
  }
}

}  // namespace ms_device

extern "C" __global__ void __launch_bounds__(ms_device::kMostThreads, 1)
    ms_advance(const ms_device::Launch launch) {
  using namespace ms_device;
  Queue& queue = *launch.queue;
  if (launch.mode == Launch::kRevoke) return revoke_all(launch);

  const bool is_fast = launch.mode == Launch::kFastPath;
  const bool is_helped = !is_fast && gridDim.x > 1;
  if (is_helped && help_leader(queue)) return;
  const Outcome outcome = is_fast ? run_fast_path(launch) : Outcome::kLate;
  if (outcome == Outcome::kLeftToOthers) return;
  if (outcome == Outcome::kLate) lead(launch, launch.starts && !is_fast);

  if (threadIdx.x != 0) return;
  // A user's graph has outlived its queue. Going on would silently give wrong results.
  if ((queue.health & Queue::kFreed) != 0) stop_with_error();
  if (is_helped) fetch_add<kRelaxed, kGpu>(queue.leading_ticket, gridDim.x);
  store_relaxed(launch.status->launches, ++queue.launches);
}

extern "C" __global__ void ms_loop(const ms_device::LoopLaunch launch) {
  ms_device::run_loop_launch(launch);
}
