// Stream capture, and the calls that it forbids. HIP's rules are those of ROCm 6.2.
#include <algorithm>
#include <utility>

#include "state.hpp"

namespace gpu_double {
namespace {

thread_local int thread_mode = kGlobalCapture;

bool is_mode(int mode) { return mode >= kGlobalCapture && mode <= kRelaxedCapture; }
bool is_ours(const Capture& capture) { return capture.thread == std::this_thread::get_id(); }

template <class Condition>
int invalidate_each(int status, Condition is_hit) {
  int result = kSuccess;
  for (auto& [handle, stream] : state.streams) {
    Capture* capture = stream.capture.get();
    if (capture && !capture->has_ended && is_hit(*capture)) result = invalidate(*capture, status);
  }
  return result;
}

int refuse_in_strict_capture(int mode) {
  if (mode == kRelaxedCapture) return kSuccess;
  return invalidate_each(kCaptureUnsupported, [=](const Capture& capture) {
    if (is_ours(capture)) return capture.mode != kRelaxedCapture;
    return capture.mode == kGlobalCapture && mode == kGlobalCapture;
  });
}

bool is_any_blocking_stream_captured(int device) {
  return std::ranges::any_of(state.streams, [=](auto& entry) {
    const Stream& other = entry.second;
    if (!other.is_blocking) return false;
    return kIsHip ? other.is_actively_captured() : other.capture && other.device == device;
  });
}

bool is_joined(Stream& origin) {
  return std::ranges::all_of(state.streams, [&](auto& entry) {
    auto& [handle, other] = entry;
    return other.capture != origin.capture || origin.frontier[handle] >= other.frontier[handle];
  });
}

// A graph is run as a chain, so the latest of a stream's dependencies stands for them all.
void* last_node_behind(const Stream& stream) {
  size_t count = 0;
  for (auto [source, behind] : stream.frontier) count = std::max(count, behind);
  Graph* graph = state.graphs.get(stream.capture->graph);
  return graph && count && count <= graph->nodes.size() ? graph->nodes[count - 1].handle : nullptr;
}

}  // namespace

int invalidate(Capture& capture, int status) {
  capture.is_invalid = true;
  return status;
}

int capture_work(Stream& stream, Work work) {
  if (stream.capture->is_invalid) return kCaptureInvalidated;
  Graph* graph = state.graphs.get(stream.capture->graph);
  if (!graph || stream.capture->has_stale_nodes) return kInvalidValue;
  graph->nodes.push_back({new_handle(), std::move(work)});
  stream.frontier[stream.handle] = graph->nodes.size();
  return kSuccess;
}

// HIP lets only a relaxed thread query, and not a thread-local one.
int refuse_query_in_strict_capture() {
  bool counts_as_global = kIsHip && thread_mode == kThreadLocalCapture;
  return refuse_in_strict_capture(counts_as_global ? kGlobalCapture : thread_mode);
}

int refuse_in_any_capture(int status) {
  return invalidate_each(status, [](const Capture&) { return true; });
}

void dissolve_capture(void* origin) {
  for (auto& [handle, stream] : state.streams) {
    if (!stream.capture || stream.capture->origin != origin) continue;
    std::exchange(stream.capture, nullptr)->has_ended = true;
    stream.frontier.clear();
  }
}

int check_unsafe_call() {
  Lock lock(state.mutex);
  return refuse_in_strict_capture(thread_mode);
}

int check_synchronous_copy() {
  Lock lock(state.mutex);
  return kIsHip ? refuse_in_any_capture(kCaptureImplicit) : kSuccess;
}

int exchange_capture_mode(int* mode) {
  if (!mode || !is_mode(*mode)) return kInvalidValue;
  std::swap(*mode, thread_mode);
  return kSuccess;
}

int capture_info(void* handle, int* status, uint64_t* id, void** graph, const void** dependencies,
                 size_t* dependency_count) {
  if (!status) return kInvalidValue;
  Lock lock(state.mutex);
  Stream* stream = find_stream(handle);
  if (!stream) return kInvalidHandle;
  if (stream->is_legacy && is_any_blocking_stream_captured(stream->device)) return kCaptureImplicit;
  *status = stream->capture ? 1 + stream->capture->is_invalid : 0;
  if (!stream->is_actively_captured()) return kSuccess;
  if (id) *id = stream->capture->id;
  if (graph) *graph = stream->capture->graph;
  stream->last_node = last_node_behind(*stream);
  if (dependencies) *dependencies = &stream->last_node;
  if (dependency_count) *dependency_count = stream->last_node != nullptr;
  return kSuccess;
}

int is_capturing(void* stream, int* status) {
  return capture_info(stream, status, nullptr, nullptr, nullptr, nullptr);
}

int begin_capture(void* handle, int mode) {
  static uint64_t last_id = 0;
  Lock lock(state.mutex);
  Stream* stream = find_stream(handle);
  if (!stream) return kInvalidHandle;
  if (stream->is_legacy) return kCaptureUnsupported;
  if (!is_mode(mode)) return kInvalidValue;
  if (stream->capture && !(stream->capture->is_invalid && stream->capture->has_ended)) {
    return kIllegalState;
  }
  stream->capture =
      std::make_shared<Capture>(Capture{stream->handle, mode, ++last_id, state.graphs.add({})});
  // HIP would make new nodes depend on those of the failed capture, which are in another graph.
  stream->capture->has_stale_nodes =
      std::ranges::any_of(stream->frontier, [](auto entry) { return entry.second > 0; });
  return kSuccess;
}

int end_capture(void* handle, void** graph) {
  Lock lock(state.mutex);
  *graph = nullptr;
  Stream* stream = find_stream(handle);
  if (!stream) return kInvalidHandle;
  auto capture = stream->capture;
  if (!capture) return kIllegalState;
  if (capture->origin != stream->handle) return invalidate(*capture, kCaptureUnmatched);
  if (capture->mode != kRelaxedCapture && (capture->has_ended || !is_ours(*capture))) {
    return kCaptureWrongThread;
  }
  if (capture->has_ended) violation("a failed capture was ended twice, which corrupts HIP's heap");
  capture->has_ended = true;
  int status = capture->is_invalid  ? kCaptureInvalidated
               : is_joined(*stream) ? kSuccess
                                    : kCaptureUnjoined;
  if (status && kIsHip) return status;  // It keeps the streams as they are, and leaks the graph.
  dissolve_capture(stream->handle);
  if (status) {
    state.graphs.erase(capture->graph);
  } else {
    *graph = capture->graph;
  }
  return status;
}

}  // namespace gpu_double
