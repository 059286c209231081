// An MPI_Queue whose work is ordered with the kernels of an execution space instance.
#pragma once

#include <mpistream/mpi_queue.h>

#include <Kokkos_Core.hpp>
#include <memory>
#include <stdexcept>
#include <type_traits>

namespace mpistream {

// For communicators whose error handler returns.
inline void check(int code) {
  if (code == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(code, text, &length);
  throw std::runtime_error(text);
}

template <class Space>
struct Backend {
  static_assert(std::is_same_v<typename Space::memory_space, Kokkos::HostSpace>,
                "a queue runs on the host, or in a CUDA or HIP stream");
  static constexpr int kQueueType = MPI_QUEUE_TYPE_HOST;
  static void* stream(const Space&) { return nullptr; }
};

#ifdef KOKKOS_ENABLE_CUDA
template <>
struct Backend<Kokkos::Cuda> {
  static constexpr int kQueueType = MPI_QUEUE_TYPE_CUDA;
  static cudaStream_t stream(const Kokkos::Cuda& space) { return space.cuda_stream(); }
};
#endif

#ifdef KOKKOS_ENABLE_HIP
#if KOKKOS_VERSION >= 40000
using HipSpace = Kokkos::HIP;
#else
using HipSpace = Kokkos::Experimental::HIP;
#endif

template <>
struct Backend<HipSpace> {
  static constexpr int kQueueType = MPI_QUEUE_TYPE_HIP;
  static hipStream_t stream(const HipSpace& space) { return space.hip_stream(); }
};
#endif

template <class Space>
constexpr bool kIsHost = Backend<Space>::kQueueType == MPI_QUEUE_TYPE_HOST;

struct FreeDirect {
  void operator()(void* base) const { MPIX_Free_direct(base); }
};

template <class Value>
using DirectBuffer = std::unique_ptr<Value, FreeDirect>;

// A start follows the kernels launched before it, and kernels launched after a wait follow that.
//
// On a GPU the stream gives this order, and no call blocks. On the host the calling thread is the
// stream, since it runs the kernels: it runs the waits too, so that no other thread has to wake.
template <class Space>
class SpaceQueue {
 public:
  explicit SpaceQueue(const Space& space) : space_(space) {
    auto stream = Backend<Space>::stream(space_);
    check(MPI_Queue_init(&queue_, Backend<Space>::kQueueType, &stream));
  }
  SpaceQueue(const SpaceQueue&) = delete;
  SpaceQueue& operator=(const SpaceQueue&) = delete;
  ~SpaceQueue() { MPI_Queue_free(&queue_); }

  // Zeroed memory of this space, which peers write without a copy in between.
  template <class Value>
  DirectBuffer<Value> allocate(std::size_t count) const {
    auto stream = Backend<Space>::stream(space_);
    Value* base = nullptr;
    check(MPIX_Alloc_direct(count * sizeof(Value), Backend<Space>::kQueueType, &stream, &base));
    space_.fence();  // or the zeros could land on a peer's first message
    return DirectBuffer<Value>(base);
  }

  // Starts the requests, and waits for them.
  void enqueue(int count, MPI_Request* requests) {
    if constexpr (kIsHost<Space>) space_.fence();
    check(MPIX_Enqueue(&queue_, count, requests));
    if constexpr (kIsHost<Space>) check(MPI_Queue_fence(&queue_));
  }

  // The same in two parts, for kernels to run in between.
  void enqueueStart(int count, MPI_Request* requests) {
    if constexpr (kIsHost<Space>) space_.fence();
    check(MPI_Enqueue_startall(&queue_, count, requests));
  }

  // For all that has been started.
  void enqueueWait() {
    check(MPIX_Enqueue_wait_started(&queue_));
    if constexpr (kIsHost<Space>) check(MPI_Queue_fence(&queue_));
  }

  // The host waits for transfers and kernels. Unlike the space's own fence, it reports a lost peer.
  void fence() {
    check(MPI_Queue_fence(&queue_));
    space_.fence();
  }

 private:
  Space space_;
  MPI_Queue queue_ = MPI_QUEUE_NULL;
};

}  // namespace mpistream
