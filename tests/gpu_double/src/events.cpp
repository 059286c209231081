// Events. HIP judges one by the present state of the stream that it was last recorded in.
#include "state.hpp"

namespace gpu_double {
namespace {

Capture* present_capture_on_hip(const Event& event) {
  Stream* stream = kIsHip ? state.streams.get(event.stream) : nullptr;
  return stream ? stream->capture.get() : nullptr;
}

int observe_event(void* handle, bool waits) {
  Lock lock(state.mutex);
  Event* event = state.events.get(handle);
  if (!event) return kInvalidHandle;
  if (Capture* capture = present_capture_on_hip(*event)) {
    if (!capture->is_invalid) return invalidate(*capture, kCapturedEvent);
    if (waits) return kCaptureUnsupported;
  }
  if (event->capture) {
    return event->capture->has_ended ? kInvalidValue : invalidate(*event->capture, kCapturedEvent);
  }
  if (waits) release_launched_graphs(event->device);
  return observe(lock, {event->mark}, waits);
}

int join_capture(Stream& stream, const Event& event) {
  if (event.capture->has_ended) return kInvalidValue;
  if (stream.is_legacy) return invalidate(*event.capture, kCaptureImplicit);
  if (!stream.capture) stream.capture = event.capture;
  if (stream.capture != event.capture) return invalidate(*stream.capture, kCaptureIsolation);
  for (auto [source, count] : event.frontier) {
    stream.frontier[source] = std::max(stream.frontier[source], count);
  }
  return kSuccess;
}

}  // namespace

int event_create(void** event, unsigned flags) {
  constexpr unsigned kDisableTiming = 2;
  Lock lock(state.mutex);
  *event = state.events.add({current_device(), !(flags & kDisableTiming)});
  return kSuccess;
}

int event_destroy(void* event) {
  Lock lock(state.mutex);
  return state.events.erase(event) ? kSuccess : kInvalidHandle;
}

int event_record(void* event_handle, void* stream_handle) {
  Lock lock(state.mutex);
  Stream* stream = find_stream(stream_handle);
  Event* event = state.events.get(event_handle);
  if (!stream || !event || stream->device != event->device) return kInvalidHandle;
  Event recorded{event->device, event->is_timed, stream->handle};
  if (stream->capture) {
    if (stream->capture->is_invalid) return kCaptureInvalidated;
    recorded.capture = stream->capture;
    recorded.frontier = stream->frontier;
  } else {
    Work stamp;
    if (event->is_timed) {
      recorded.time = std::make_shared<std::chrono::steady_clock::time_point>();
      stamp = [time = recorded.time] { *time = std::chrono::steady_clock::now(); };
    }
    if (int status = enqueue(lock, *stream, {stamp, {}}, &statistics.event_records)) return status;
    recorded.mark = stream->last;
  }
  *event = recorded;
  return kSuccess;
}

int event_elapsed(float* milliseconds, void* from_handle, void* to_handle) {
  Lock lock(state.mutex);
  Event *from = state.events.get(from_handle), *to = state.events.get(to_handle);
  if (!from || !to || !from->time || !to->time) return kInvalidHandle;
  if (int status = observe(lock, {from->mark, to->mark}, false)) return status;
  std::chrono::duration<float, std::milli> elapsed = *to->time - *from->time;
  return answer(milliseconds, elapsed.count());
}

int stream_wait_event(void* stream_handle, void* event_handle, unsigned flags) {
  Lock lock(state.mutex);
  Stream* stream = find_stream(stream_handle);
  Event* event = state.events.get(event_handle);
  if (!stream || !event) return kInvalidHandle;
  if (flags) violation("flags on a wait for an event are not modelled");
  if (event->capture) return join_capture(*stream, *event);
  if (Capture* capture = present_capture_on_hip(*event); capture && !capture->is_invalid) {
    return kCaptureIsolation;
  }
  if (!stream->capture) return enqueue(lock, *stream, {{}, {event->mark}}, nullptr);
  return event->mark.queue ? invalidate(*stream->capture, kCaptureIsolation) : kSuccess;
}

int event_query(void* event) { return observe_event(event, false); }
int event_synchronize(void* event) { return observe_event(event, true); }

}  // namespace gpu_double
