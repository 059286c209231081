// Decides whether a loop (base/loop.hpp) has another replay. One thread runs this between them.
#ifndef MS_STREAM_GPU_LOOP_CUH
#define MS_STREAM_GPU_LOOP_CUH

#include "atomics.cuh"

namespace ms_device {

MS_INLINE bool check_loop(Queue& queue, Status& status) {
  constexpr u64 kReplaysPerAbortCheck = 16;  // The abort word lies across PCIe.
  Loop& loop = queue.loop;
  if (loop.replays % kReplaysPerAbortCheck == 0 && load_relaxed(status.abort) != Status::kGoOn) {
    queue.health |= Queue::kFailed;
  }
  bool goes_on = queue.health == 0 && loop.replays < loop.times;
  MS_ROLLED
  for (u64 index = 0; index < loop.flag_bytes; ++index) goes_on &= loop.flag[index] == 0;

  // The host could not know the loop's launches in advance, so they do not count.
  if (!goes_on) store_relaxed(status.launches, queue.launches = loop.launches);
  if (goes_on && ++loop.replays > 1) {
    store_relaxed(*loop.progress, loop.replays << 1);
  } else {
    // Orders the loop's state before the word on which a thread launches into another stream, and
    // that count before the word that ends the loop.
    store<kRelease, kSystem>(*loop.progress, loop.replays << 1 | (goes_on ? 0 : 1));
  }
  return goes_on;
}

MS_INLINE void run_loop_launch(const LoopLaunch& launch) {
  Queue& queue = *launch.queue;
  if (launch.mode != LoopLaunch::kCheck) {
    queue.loop = launch.loop;
    queue.loop.launches = queue.launches;
  }
  if (launch.mode != LoopLaunch::kBegin) check_loop(queue, *launch.status);
  if (launch.mode != LoopLaunch::kBeginAndHold) return;
  // The host has seen the other stream's replays end, and this kernel reads nothing of theirs.
  while (load_relaxed(launch.status->released) < launch.number) {
  }
}

}  // namespace ms_device

#endif
