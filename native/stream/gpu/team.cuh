// Runs the codecs' loops on the threads of one block. base/codec/tile.hpp calls this a team.
#ifndef MS_STREAM_GPU_TEAM_CUH
#define MS_STREAM_GPU_TEAM_CUH

#include "arithmetic.cuh"
#include "coding.h"

#define MS_ROW_LOOP MS_ROLLED

namespace ms_device {

struct Team {
  template <class Body>
  __device__ static void each(int count, Body body) {
    MS_ROLLED
    for (u32 index = threadIdx.x; index < static_cast<u32>(count); index += blockDim.x) {
      body(static_cast<int>(index));
    }
    __syncthreads();
  }

  template <class Body>
  __device__ static void each(int rows, int columns, Body body) {
    each(rows * columns, [&](int index) { body(index / columns, index % columns); });
  }

  // These two skip the quick loop: a GPU is bound by memory, so the careful loop costs no more.
  template <class Body>
  __device__ static unsigned most(int /*count*/, Body /*body*/) {
    return ~0U;
  }

  template <class Work>
  __device__ static bool leaves_range(const float* /*results*/, Work /*work*/) {
    return true;
  }

  template <class Body>
  __device__ static void with_type(ms_real type, Body body) {
    body(type);
  }
};

// This thread's contiguous share of `count` items, for loops in which order matters.
struct Share {
  __device__ explicit Share(u32 count) {
    const u32 each = (count + blockDim.x - 1) / blockDim.x;
    begin = threadIdx.x * each < count ? threadIdx.x * each : count;
    end = begin + each < count ? begin + each : count;
  }

  u32 begin, end;
};

// An exclusive prefix sum over the block. `room` is shared memory, with a word for each thread.
__device__ inline u32 sum_before(u32 own, u32* room) {
  room[threadIdx.x] = own;
  __syncthreads();
  u32 sum = 0;
  MS_ROLLED
  for (u32 thread = 0; thread < threadIdx.x; ++thread) sum += room[thread];
  __syncthreads();
  return sum;
}

}  // namespace ms_device

#endif
