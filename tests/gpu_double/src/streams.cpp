// Streams, events and graphs, over in-order hardware queues that are a thread each.
#include <signal.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine.hpp"

namespace gpu_double {
namespace {

using Lock = std::unique_lock<std::mutex>;
constexpr int kGlobalCapture = 0, kRelaxedCapture = 2;

struct HardwareQueue;

struct Mark {
  HardwareQueue* queue = nullptr;
  uint64_t position = 0;
};

struct Operation {
  Work work;
  std::vector<Mark> after;
};

struct HardwareQueue {
  std::deque<Operation> operations;
  std::condition_variable has_work;
  uint64_t submitted = 0, completed = 0;
};

using Graph = std::vector<Work>;  // in the order of capture, which respects every dependency
using Frontier = std::map<void*, size_t>;  // for each stream, how much of a capture is behind us

struct Capture {
  void* origin;
  int mode;
  std::thread::id thread = std::this_thread::get_id();
  Graph graph{};
  bool is_invalid = false, has_ended = false;
};

struct Stream {
  int device;
  bool is_blocking, is_legacy;
  int queue_number;
  Mark last{};
  std::shared_ptr<Capture> capture{};
  Frontier frontier{};
};

struct Event {
  int device;
  Mark mark{};
  std::shared_ptr<Capture> capture{};
  Frontier frontier{};
};

// Handles are never reused, so a stale one is noticed.
template <class T>
struct Table : std::map<void*, T> {
  void* add(T object);
  T* get(void* handle) {
    auto found = this->find(handle);
    return found == this->end() ? nullptr : &found->second;
  }
};

struct State {
  std::mutex mutex;
  std::condition_variable progress;
  uintptr_t last_handle = 0x5000'0000'0000;
  uint64_t completed = 0;
  std::map<std::pair<int, int>, HardwareQueue> queues;
  Table<Stream> streams;
  Table<Event> events;
  Table<Graph> graphs;
  Table<std::shared_ptr<Graph>> executables;
  void* legacy[kMostDevices]{};
};
State& state = *new State;  // The queues' threads outlive static destructors.

template <class T>
void* Table<T>::add(T object) {
  return this->emplace(reinterpret_cast<void*>(state.last_handle += 64), std::move(object))
      .first->first;
}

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
  if (is_new) {
    sigset_t all, before;  // Hardware takes none of the application's signals.
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    std::thread thread(serve, &found->second);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    pthread_setname_np(thread.native_handle(), "gpu-double");
    thread.detach();
  }
  return found->second;
}

void* add_stream(bool is_blocking, bool is_legacy) {
  static const long queue_count = std::max(1L, setting("GPU_DOUBLE_HARDWARE_QUEUES", 8));
  static long made = 0;
  return state.streams.add({current_device(), is_blocking, is_legacy, int(made++ % queue_count)});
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

int invalidate(Capture& capture, int status) {
  capture.is_invalid = true;
  return status;
}

// Collects the work that the legacy stream's implicit synchronisation puts before `stream`.
int add_implicit_order(const Stream& stream, std::vector<Mark>& marks) {
  if (!stream.is_blocking) return kSuccess;
  for (auto& [handle, other] : state.streams) {
    if (other.device != stream.device || !other.is_blocking) continue;
    if (stream.is_legacy && other.capture) return invalidate(*other.capture, kCaptureImplicit);
    if (stream.is_legacy || other.is_legacy) marks.push_back(other.last);
  }
  return kSuccess;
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

int refuse_in_strict_capture() {
  for (auto& [handle, stream] : state.streams) {
    Capture* capture = stream.capture.get();
    if (!capture || capture->mode == kRelaxedCapture) continue;
    if (capture->mode == kGlobalCapture || capture->thread == std::this_thread::get_id()) {
      return invalidate(*capture, kCaptureUnsupported);
    }
  }
  return kSuccess;
}

int observe(Lock& lock, const std::vector<Mark>& marks, bool waits) {
  if (int status = refuse_in_strict_capture()) return status;
  if (waits) {
    ++statistics.host_synchronizations;
    wait_for(lock, marks);
  }
  for (Mark mark : marks) {
    if (!has_passed(mark)) return kNotReady;
  }
  return device_error;
}

int observe_stream(void* handle, bool waits) {
  Lock lock(state.mutex);
  Stream* stream = find_stream(handle);
  if (!stream) return kInvalidHandle;
  if (stream->capture) return invalidate(*stream->capture, kCaptureUnsupported);
  std::vector<Mark> marks{stream->last};
  if (int status = stream->is_legacy ? add_implicit_order(*stream, marks) : kSuccess) return status;
  return observe(lock, marks, waits);
}

int observe_event(void* handle, bool waits) {
  Lock lock(state.mutex);
  Event* event = state.events.get(handle);
  if (!event) return kInvalidHandle;
  if (!event->capture) return observe(lock, {event->mark}, waits);
  return event->capture->has_ended ? kInvalidValue : invalidate(*event->capture, kCapturedEvent);
}

template <class T>
int destroy(Table<T>& table, void* handle) {
  Lock lock(state.mutex);
  return table.erase(handle) ? kSuccess : kInvalidHandle;
}

}  // namespace

int submit(void* handle, Work work, std::atomic<int64_t>* statistic) {
  Lock lock(state.mutex);
  Stream* stream = find_stream(handle);
  if (!stream) return kInvalidHandle;
  if (!stream->capture) return enqueue(lock, *stream, {std::move(work), {}}, statistic);
  if (stream->capture->is_invalid) return kCaptureInvalidated;
  stream->capture->graph.push_back(std::move(work));
  stream->frontier[stream] = stream->capture->graph.size();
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

void wait_until_idle() {
  Lock lock(state.mutex);
  wait_for(lock, all_work());
}

int check_unsafe_call() {
  Lock lock(state.mutex);
  return refuse_in_strict_capture();
}

int stream_create(void** stream, unsigned flags) {
  if (flags > 1) return kInvalidValue;
  Lock lock(state.mutex);
  *stream = add_stream(flags == 0, false);
  return kSuccess;
}

int stream_device(void* handle, int* device) {
  Lock lock(state.mutex);
  Stream* stream = find_stream(handle);
  if (!stream) return current_device() < 0 ? kInvalidContext : kInvalidHandle;
  *device = stream->device;
  return kSuccess;
}

int stream_wait_event(void* stream_handle, void* event_handle, unsigned flags) {
  Lock lock(state.mutex);
  Stream* stream = find_stream(stream_handle);
  Event* event = state.events.get(event_handle);
  if (!stream || !event) return kInvalidHandle;
  if (flags) violation("flags on a wait for an event are not modelled");
  if (!event->capture) {
    if (!stream->capture) return enqueue(lock, *stream, {{}, {event->mark}}, nullptr);
    return event->mark.queue ? invalidate(*stream->capture, kCaptureIsolation) : kSuccess;
  }
  if (event->capture->has_ended) return kInvalidValue;
  if (stream->is_legacy) return invalidate(*event->capture, kCaptureImplicit);
  if (!stream->capture) stream->capture = event->capture;
  if (stream->capture != event->capture) return invalidate(*stream->capture, kCaptureIsolation);
  for (auto [source, count] : event->frontier) {
    stream->frontier[source] = std::max(stream->frontier[source], count);
  }
  return kSuccess;
}

int device_synchronize() {
  Lock lock(state.mutex);
  for (auto& [handle, stream] : state.streams) {
    if (stream.capture) return invalidate(*stream.capture, kCaptureUnsupported);
  }
  return observe(lock, all_work(), true);
}

int event_create(void** event, unsigned) {
  Lock lock(state.mutex);
  *event = state.events.add({current_device()});
  return kSuccess;
}

int event_record(void* event_handle, void* stream_handle) {
  Lock lock(state.mutex);
  Stream* stream = find_stream(stream_handle);
  Event* event = state.events.get(event_handle);
  if (!stream || !event || stream->device != event->device) return kInvalidHandle;
  if (stream->capture) {
    if (stream->capture->is_invalid) return kCaptureInvalidated;
  } else if (int status = enqueue(lock, *stream, {}, &statistics.event_records)) {
    return status;
  }
  *event = {event->device, stream->last, stream->capture, stream->frontier};
  return kSuccess;
}

int is_capturing(void* handle, int* status) {
  Lock lock(state.mutex);
  Stream* stream = find_stream(handle);
  if (!stream) return kInvalidHandle;
  *status = stream->capture ? 1 + stream->capture->is_invalid : 0;
  return kSuccess;
}

int begin_capture(void* handle, int mode) {
  Lock lock(state.mutex);
  Stream* stream = find_stream(handle);
  if (!stream) return kInvalidHandle;
  if (stream->is_legacy) return kCaptureUnsupported;
  if (stream->capture) return kIllegalState;
  stream->capture = std::make_shared<Capture>(Capture{stream, mode});
  return kSuccess;
}

int end_capture(void* handle, void** graph) {
  Lock lock(state.mutex);
  *graph = nullptr;
  Stream* stream = find_stream(handle);
  if (!stream) return kInvalidHandle;
  auto capture = stream->capture;
  if (!capture) return kIllegalState;
  if (capture->origin != stream) return invalidate(*capture, kCaptureUnmatched);
  Frontier joined = stream->frontier;
  bool is_joined = true;
  for (auto& [other_handle, other] : state.streams) {
    if (other.capture != capture) continue;
    is_joined &= joined[&other] >= other.frontier[&other];
    other.capture.reset();
    other.frontier.clear();
  }
  capture->has_ended = true;
  if (capture->is_invalid) return kCaptureInvalidated;
  if (!is_joined) return kCaptureUnjoined;
  *graph = state.graphs.add(std::move(capture->graph));
  return kSuccess;
}

int graph_instantiate(void** executable, void* handle, unsigned long long) {
  Lock lock(state.mutex);
  Graph* graph = state.graphs.get(handle);
  if (!graph) return kInvalidValue;
  *executable = state.executables.add(std::make_shared<Graph>(*graph));
  return kSuccess;
}

int graph_launch(void* executable, void* handle) {
  Lock lock(state.mutex);
  Stream* stream = find_stream(handle);
  auto* found = state.executables.get(executable);
  if (!stream || !found) return kInvalidHandle;
  if (stream->capture) return invalidate(*stream->capture, kCaptureUnsupported);
  Work replay = [graph = *found] {
    for (const Work& work : *graph) {
      if (!device_error) work();
    }
  };
  return enqueue(lock, *stream, {std::move(replay), {}}, &statistics.graph_launches);
}

int stream_query(void* stream) { return observe_stream(stream, false); }
int stream_synchronize(void* stream) { return observe_stream(stream, true); }
int event_query(void* event) { return observe_event(event, false); }
int event_synchronize(void* event) { return observe_event(event, true); }
int stream_destroy(void* stream) { return destroy(state.streams, stream); }
int event_destroy(void* event) { return destroy(state.events, event); }
int graph_destroy(void* graph) { return destroy(state.graphs, graph); }
int graph_exec_destroy(void* executable) { return destroy(state.executables, executable); }

}  // namespace gpu_double
