// Drives a CUDA WHILE node. It is a module of its own, since older drivers cannot load it.
#include "loop.cuh"

extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long handle,
                                                                      unsigned value);

extern "C" __global__ void ms_condition(const ms_device::LoopLaunch launch) {
  const bool goes_on = ms_device::check_loop(*launch.queue, *launch.status);
  cudaGraphSetConditional(launch.condition, goes_on ? 1 : 0);
}
