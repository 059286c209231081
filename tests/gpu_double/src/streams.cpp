// Streams, over in-order hardware queues that are a thread each.
#include <signal.h>

#include "state.hpp"

namespace gpu_double {

State& state = *new State;  // The queues' threads outlive static destructors.

namespace {

bool has_passed(Mark mark) { return !mark.queue || mark.queue->completed >= mark.position; }

void wait_for(Lock& lock, const std::vector<Mark>& marks) {
  for (Mark mark : marks) state.progress.wait(lock, [&] { return has_passed(mark); });
}

std::vector<Mark> all_work() {
  std::vector<Mark> marks;
  for (auto& [key, queue] : state.queues) marks.push_back({&queue, queue.submitted});
  return marks;
}

void serve(HardwareQueue* queue) {
  admit_thread_to_device_memory();
  for (Lock lock(state.mutex);;) {
    queue->has_work.wait(lock, [&] { return !queue->operations.empty(); });
    Operation operation = std::move(queue->operations.front());
    queue->operations.pop_front();
    wait_for(lock, operation.after);
    lock.unlock();
    if (operation.work && !device_error) operation.work();
    lock.lock();
    ++queue->completed;
    ++state.completed;
    state.progress.notify_all();
  }
}

HardwareQueue& queue_of(const Stream& stream) {
  auto [found, is_new] = state.queues.try_emplace({stream.device, stream.queue_number});
  if (is_new) start_thread([queue = &found->second] { serve(queue); });
  return found->second;
}

void* add_stream(bool is_blocking, bool is_legacy) {
  static const long queue_count = std::max(1L, setting("GPU_DOUBLE_HARDWARE_QUEUES", 8));
  static long made = 0;
  void* handle = new_handle();
  state.streams.emplace(
      handle, Stream{handle, current_device(), is_blocking, is_legacy, int(made++ % queue_count)});
  return handle;
}

// Collects the work that the legacy stream's implicit synchronisation puts before `stream`.
int add_implicit_order(const Stream& stream, std::vector<Mark>& marks) {
  if (!stream.is_blocking) return kSuccess;
  for (auto& [handle, other] : state.streams) {
    if (other.device != stream.device || !other.is_blocking) continue;
    if (stream.is_legacy && other.capture && !other.capture->has_ended) {
      return invalidate(*other.capture, kCaptureImplicit);
    }
    if (stream.is_legacy || other.is_legacy) marks.push_back(other.last);
  }
  return kSuccess;
}

int observe_stream(void* handle, bool waits) {
  Lock lock(state.mutex);
  Stream* stream = find_stream(handle);
  if (!stream) return kInvalidHandle;
  if (stream->capture) return invalidate(*stream->capture, kCaptureUnsupported);
  std::vector<Mark> marks{stream->last};
  if (int status = stream->is_legacy ? add_implicit_order(*stream, marks) : kSuccess) return status;
  if (waits) stream->launched.clear();
  if (waits && stream->is_legacy) release_launched_graphs(stream->device);
  return observe(lock, marks, waits);
}

}  // namespace

void* new_handle() {
  static uintptr_t last = 0x5000'0000'0000;
  return reinterpret_cast<void*>(last += 64);
}

void start_thread(Work body) {
  sigset_t all, before;  // A driver's threads take none of the application's signals.
  sigfillset(&all);
  sigdelset(&all, SIGSEGV);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread(std::move(body));
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_setname_np(thread.native_handle(), "gpu-double");
  thread.detach();
}

// Null is the legacy stream, and so is 1 under CUDA; 2 is the calling thread's.
Stream* find_stream(void* handle) {
  auto value = reinterpret_cast<uintptr_t>(handle);
  if (value > 2) return state.streams.get(handle);
  if (current_device() < 0 || (value == 1 && kIsHip)) return nullptr;
  thread_local void* per_thread[kMostDevices];
  void*& known = (value == 2 ? per_thread : state.legacy)[current_device()];
  if (!known) known = add_stream(true, value != 2);
  return state.streams.get(known);
}

int enqueue(Lock& lock, Stream& stream, Operation operation, std::atomic<int64_t>* statistic) {
  static const uint64_t depth = std::max(1L, setting("GPU_DOUBLE_QUEUE_DEPTH", 1024));
  HardwareQueue& queue = queue_of(stream);
  state.progress.wait(lock, [&] { return queue.submitted - queue.completed < depth; });
  if (int status = add_implicit_order(stream, operation.after)) return status;
  queue.operations.push_back(std::move(operation));
  stream.last = {&queue, ++queue.submitted};
  queue.has_work.notify_one();
  ++statistics.operations;
  if (statistic) ++*statistic;
  return kSuccess;
}

int observe(Lock& lock, const std::vector<Mark>& marks, bool waits) {
  if (int status = refuse_query_in_strict_capture()) return status;
  if (waits) {
    ++statistics.host_synchronizations;
    wait_for(lock, marks);
  }
  for (Mark mark : marks) {
    if (!has_passed(mark)) return kNotReady;
  }
  return device_error;
}

int submit(void* handle, Work work, std::atomic<int64_t>* statistic) {
  Lock lock(state.mutex);
  Stream* stream = find_stream(handle);
  if (!stream) return kInvalidHandle;
  if (stream->capture) return capture_work(*stream, std::move(work));
  return enqueue(lock, *stream, {std::move(work), {}}, statistic);
}

int submit_host_function(void* handle, Work work) {
  if (int status = submit(handle, std::move(work))) return status;
  Lock lock(state.mutex);
  auto capture = find_stream(handle)->capture;
  if (Graph* graph = capture ? state.graphs.get(capture->graph) : nullptr) {
    graph->has_host_function = true;
  }
  return kSuccess;
}

void require_idle_device(const char* call) {
  std::chrono::milliseconds patience(setting("GPU_DOUBLE_PATIENCE_MS", 2000));
  Lock lock(state.mutex);
  for (Mark mark : all_work()) {
    while (!has_passed(mark)) {
      uint64_t before = state.completed;
      if (!state.progress.wait_for(lock, patience, [&] { return state.completed != before; })) {
        violation("%s behind a blocked stream", call);
      }
    }
  }
}

int stream_create(void** stream, unsigned flags, int priority) {
  if (flags > 1) return kInvalidValue;
  Lock lock(state.mutex);
  *stream = add_stream(flags == 0, false);
  Stream& made = state.streams.at(*stream);
  made.priority = priority;
  if (priority < 0) made.queue_number = -1 - made.queue_number;
  return kSuccess;
}

int stream_flags(void* handle, unsigned* flags) {
  Lock lock(state.mutex);
  Stream* stream = find_stream(handle);
  return stream ? answer(flags, !stream->is_blocking) : kInvalidHandle;
}

int stream_priority(void* handle, int* priority) {
  Lock lock(state.mutex);
  Stream* stream = find_stream(handle);
  return stream ? answer(priority, stream->priority) : kInvalidHandle;
}

int stream_device(void* handle, int* device) {
  Lock lock(state.mutex);
  Stream* stream = find_stream(handle);
  if (!stream) return current_device() < 0 ? kInvalidContext : kInvalidHandle;
  *device = stream->device;
  return kSuccess;
}

int stream_destroy(void* stream) {
  Lock lock(state.mutex);
  dissolve_capture(stream);
  return state.streams.erase(stream) ? kSuccess : kInvalidHandle;
}

int device_synchronize() {
  Lock lock(state.mutex);
  if (int status = refuse_in_any_capture(kCaptureUnsupported)) return status;
  release_launched_graphs(current_device());
  return observe(lock, all_work(), true);
}

int stream_query(void* stream) { return observe_stream(stream, false); }
int stream_synchronize(void* stream) { return observe_stream(stream, true); }

}  // namespace gpu_double
