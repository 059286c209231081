// The jobs of a request whose counts are made in the stream. One block runs each of them.
#ifndef MS_STREAM_GPU_COUNTED_CUH
#define MS_STREAM_GPU_COUNTED_CUH

#include "team.cuh"
// After team.cuh, which defines MS_PORTABLE.
#include "tally.hpp"

namespace ms_device {

struct TallyTeam {
  MS_INLINE static Share share(u32 count) { return Share(count); }

  MS_INLINE static ms_tally::Sums scan(i64 own) {
    __shared__ i64 sums[kMostThreads];
    sums[threadIdx.x] = own;
    MS_ROLLED
    for (u32 reach = 1; reach < blockDim.x; reach *= 2) {
      __syncthreads();
      const i64 earlier = threadIdx.x >= reach ? sums[threadIdx.x - reach] : 0;
      __syncthreads();
      sums[threadIdx.x] += earlier;
    }
    __syncthreads();
    return {sums[threadIdx.x] - own, sums[blockDim.x - 1]};
  }

  MS_INLINE static void synchronize() { __syncthreads(); }
  MS_INLINE static void store(i64& word, i64 value) {
    store_relaxed(reinterpret_cast<u64&>(word), value);
  }
};

// Gives a counted lane the size and the offsets of its block. The lane's round is yet to open.
MS_INLINE void fit_to_block(Lane& lane) {
  const ms_tally::Block block = *lane.block;
  const ms_tally::Cut cut(block.bytes, lane.piece_bytes, lane.is_padded != 0);
  lane.bytes = cut.bytes;
  lane.pieces = cut.pieces;
  lane.chunks =
      cut.bytes == 0 ? 0 : (lesser(cut.bytes, lane.piece_bytes) - 1) / lane.chunk_bytes + 1;
  if (cut.bytes == 0) return;
  Move& move = const_cast<Move&>(*lane.moves);
  move.to = lane.to + block.to;
  move.from = lane.from + block.from;
}

MS_OUT_OF_LINE void run_tally(const Lane& tallying, u64 start) {
  if (!ms_tally::run(*tallying.tally, TallyTeam{}, start)) return;
  const Request& request = *tallying.request;
  MS_ROLLED
  for (u32 index = threadIdx.x; index < request.lane_count; index += blockDim.x) {
    if (request.lanes[index].block != nullptr) fit_to_block(request.lanes[index]);
  }
}

// Copies the detour that the host has written into the device's memory.
MS_INLINE void fetch_detour(const Lane& fork) {
  const u64* from = &fork.detour->words;
  u64* to = &fork.room->words;
  const u64 words = load_relaxed(*from);
  MS_ROLLED
  for (u64 at = threadIdx.x; at < words; at += blockDim.x) to[at] = from[at];
}

}  // namespace ms_device

#endif
