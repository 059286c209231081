// Encodes and decodes for a compressed all-reduce or an exact sum. One block runs one chunk.
#ifndef MS_STREAM_GPU_CODING_CUH
#define MS_STREAM_GPU_CODING_CUH

#include "exact_sum.cuh"
#include "selection.cuh"
#include "step.hpp"

namespace ms_device {

union CodingRoom {
  ms_codecs::Tile tile;
  u32 words[ms_codecs::kBins];
  u64 sum[ms_exact::kWords];
};

// `step` is passed by value, so that the compiler need not reload it after each store.
__device__ inline void run_coding(const ms_coding step, u64 begin, u64 end) {
  __shared__ CodingRoom room;
  const u64 first = ms_codecs::tiles_before(begin);
  const u64 last = ms_codecs::tiles_before(end);
  if (step.codec == MS_CODEC_EXACT_SUM) return run_exact_sum(step, first, last, room.sum);
  if (ms_codecs::selects(step)) return Selector(step, room.words).run(first, last);
  for (u64 tile = first; tile < last; ++tile) ms_codecs::run_tile(Team{}, step, tile, room.tile);
}

}  // namespace ms_device

#endif
