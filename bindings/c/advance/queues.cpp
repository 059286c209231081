// MPI Advance's calls for queues and memory.
#include <array>
#include <mutex>
#include <string_view>
#include <utility>

#include "memory.hpp"
#include "objects.hpp"

namespace ms::c::advance {
namespace {

// A THREAD queue may be given GPU buffers, which a host queue cannot reach. So it is opened at its
// first start, wherever that request's buffers are: on the host, or in a GPU stream of ours.
struct Queue {
  void open(ms_place where, void* stream) {
    constexpr std::array kTypes{MPI_QUEUE_TYPE_HOST, MPI_QUEUE_TYPE_CUDA, MPI_QUEUE_TYPE_HIP};
    pass_on(MPI_Queue_init(&handle, kTypes.at(where.vendor), stream));
    place = where;
  }

  void open_for(const Operation& first) {
    const ms_place where = first.place.value_or(current_place());
    void* stream = nullptr;
    if (where.vendor != MS_HOST) check(ms_gpu_intake_stream(where, &stream));
    open(where, static_cast<void*>(&stream));
  }

  MPI_Queue handle = MPI_QUEUE_NULL;
  std::optional<ms_place> place;
  std::vector<MPI_Request> batch;  // kept, so that a start allocates nothing
};

std::mutex live_mutex;
std::vector<Queue*> live_queues;  // oldest first

Queue& queue_of(MPIS_Queue queue) {
  if (queue == MPIS_QUEUE_NULL) throw Error(MPI_ERR_ARG, "the queue is MPIS_QUEUE_NULL");
  return *reinterpret_cast<Queue*>(queue);
}

// Skips a THREAD queue that has had no start, and so is not open yet.
int if_open(const char* call, MPIS_Queue handle, int (*function)(MPI_Queue*)) {
  return entry(call, [&] {
    Queue& queue = queue_of(handle);
    if (queue.place) pass_on(function(&queue.handle));
  });
}

int start(const char* call, MPIS_Queue handle, int count, MPIS_Request* requests) {
  return entry(call, [&] {
    Queue& queue = queue_of(handle);
    queue.batch.clear();
    for (MPIS_Request request : handles(count, requests)) {
      Operation* operation = operation_of(request);
      if (operation == nullptr) continue;
      if (operation->state == Operation::State::kNew) {
        operation->refuse(MPIS_INVALID_REQUEST_STATE, "it is not matched; call MPIS_Match first");
      }
      operation->wait();
      if (!queue.place) queue.open_for(*operation);
      queue.batch.push_back(operation->request);
    }
    if (queue.batch.empty()) return;
    pass_on(MPI_Enqueue_startall(&queue.handle, queue.batch.size(), queue.batch.data()));
  });
}

// Coarse and fine are treated alike, since all of our memory on an AMD GPU is fine-grained.
int type_of_memory(MPI_Info info) {
  constexpr const char* kKey = "mpi_memory_alloc_kinds";
  std::array<char, MPI_MAX_INFO_VAL + 1> value{};
  int is_set = 0;
  if (info != MPI_INFO_NULL) {
    pass_on(MPI_Info_get(info, kKey, MPI_MAX_INFO_VAL, value.data(), &is_set));
  }
  if (is_set == 0) throw Error(MPI_ERR_INFO, "the info must have the key ", kKey);
  const std::string_view kind = value.data();
  if (kind == "system") return MPI_QUEUE_TYPE_HOST;
  if (kind == "cuda:device") return MPI_QUEUE_TYPE_CUDA;
  if (kind == "rocm:device" || kind == "rocm:device:coarse" || kind == "rocm:device:fine") {
    return MPI_QUEUE_TYPE_HIP;
  }
  throw Error(MPI_ERR_INFO_VALUE, kKey, " must be system, cuda:device or ",
              "rocm:device[:coarse|:fine], not ", kind);
}

}  // namespace

std::optional<ms_place> place_of_queue(MPIS_Queue queue) {
  const std::scoped_lock lock(live_mutex);
  if (queue == MPIS_QUEUE_NULL && live_queues.empty()) return std::nullopt;
  const Queue& chosen = queue == MPIS_QUEUE_NULL ? *live_queues.back() : queue_of(queue);
  return chosen.place.value_or(Operation::usual_place());
}

}  // namespace ms::c::advance

using namespace ms::c::advance;
using ms::c::Error;
using ms::c::required;

extern "C" {

const uintptr_t MPIS_QUEUE_NULL = 0;

int MPIS_Queue_init(MPIS_Queue* queue, MPIS_Queue_type type, void* stream) {
  return entry(__func__, [&] {
    required(queue, "the queue argument") = MPIS_QUEUE_NULL;
    auto made = std::make_unique<Queue>();
    if (type == GPU_MEM_OPS || type == CXI) {
      const ms_place place = ms::c::current_place();
      if (place.vendor == MS_HOST) {
        throw Error(MPI_ERR_ARG, "a GPU queue needs a stream, but this thread is using no GPU");
      }
      made->open(place, stream);
    } else if (type != THREAD) {
      throw Error(MPI_ERR_ARG, "the type must be THREAD, GPU_MEM_OPS or CXI, not ", type);
    }
    const std::scoped_lock lock(live_mutex);
    live_queues.push_back(made.get());
    *queue = reinterpret_cast<MPIS_Queue>(made.release());
  });
}

int MPIS_Queue_free(MPIS_Queue* queue) {
  return entry(__func__, [&] {
    if (required(queue, "the queue argument") == MPIS_QUEUE_NULL) return;
    const std::unique_ptr<Queue> freed(&queue_of(std::exchange(*queue, MPIS_QUEUE_NULL)));
    {
      const std::scoped_lock lock(live_mutex);
      std::erase(live_queues, freed.get());
    }
    if (freed->place) pass_on(MPI_Queue_free(&freed->handle));
  });
}

int MPIS_Enqueue_start(MPIS_Queue queue, MPIS_Request* request) {
  return start(__func__, queue, 1, request);
}

int MPIS_Enqueue_startall(MPIS_Queue queue, int count, MPIS_Request requests[]) {
  return start(__func__, queue, count, requests);
}

int MPIS_Enqueue_waitall(MPIS_Queue queue) {
  return if_open(__func__, queue, MPIX_Enqueue_wait_started);
}

int MPIS_Queue_wait(MPIS_Queue queue) { return if_open(__func__, queue, MPI_Queue_fence); }

int MPIS_Alloc_mem(MPI_Aint size, MPI_Info info, void** base) {
  return entry(__func__, [&] {
    pass_on(MPIX_Alloc_direct(size, type_of_memory(info), nullptr, static_cast<void*>(base)));
  });
}

int MPIS_Free_mem(void* base) { return MPIX_Free_direct(base); }

void MPIS_Hello_world(void) {}

}  // extern "C"
