// Counts a request's starts, waits and finishes on the device, and publishes them to the host.
#ifndef MS_STREAM_GPU_REQUESTS_CUH
#define MS_STREAM_GPU_REQUESTS_CUH

#include "atomics.cuh"

namespace ms_device {

MS_INLINE bool is_in_flight(const Request& request) { return request.started != request.finished; }

// Refuses a request that is still in flight, which the host cannot rule out in a user's graph.
MS_INLINE bool count_start(Request& request, Status& status) {
  if (is_in_flight(request)) {
    store_relaxed(status.restarted, reinterpret_cast<u64>(&request));
    return false;
  }
  ++request.started;
  request.status = &status;
  if (request.is_traced) store_relaxed(request.marks->started, request.started);
  return true;
}

MS_INLINE void count_wait(Request& request) {
  request.awaited = request.started;
  if (request.is_traced) store_relaxed(request.marks->awaited, request.started);
}

MS_INLINE void count_finish(Request& request) {
  request.finished = request.started;
  store_relaxed(request.marks->finished, request.started);
}

}  // namespace ms_device

#endif
