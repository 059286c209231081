#include "stream/gpu/capture.hpp"

#include <utility>

#include "gpu/deferred_free.hpp"
#include "stream/gpu/while_graph.hpp"

namespace ms::gpu {
namespace {

Error not_capturable(const Error& cause) {
  return Error(MS_ERR_USAGE,
               "something in the recording cannot be captured, such as a synchronisation or a "
               "copy to the host: ",
               cause.what());
}

}  // namespace

Capture::Capture(Place place, Handle stream, const StreamState& state, std::atomic<bool>& is_open,
                 bool by_caller)
    : place_(place),
      stream_(stream),
      is_open_(&is_open),
      by_caller_(by_caller),
      launcher_(place, stream, state) {
  const On api(place);
  // The relaxed mode lets a memory pool grow, and lets other threads go on using the GPU.
  if (!by_caller) api->require(api->begin_capture(stream, kRelaxedCapture), "capturing the stream");
  is_open = true;
}

Capture::~Capture() {
  try {
    if (Handle graph = is_open_ != nullptr ? end() : nullptr) On(place_)->graph_destroy(graph);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is being discarded anyway
  }
  if (source_ == nullptr) return;
  defer_free([place = place_, source = source_, graph = graph_, loop = loop_.value_or(nullptr)] {
    const On api(place);
    for (Handle executable : {graph, loop}) {
      if (executable != nullptr) api->graph_exec_destroy(executable);
    }
    api->graph_destroy(source);
  });
}

Handle Capture::end() {
  const On api(place_);
  Handle graph = nullptr;
  const int status = by_caller_ ? 0 : api->end_capture(stream_, &graph);
  if (!api->is_cuda() && api->is_captured(stream_)) revive_stream(*api);
  *std::exchange(is_open_, nullptr) = false;
  api->require(status, "ending the capture");
  return graph;
}

// HIP leaves a stream unusable when its capture has failed, until another one has succeeded. The
// query first invalidates a capture that still counts as active.
void Capture::revive_stream(const Api& api) const {
  Handle empty = nullptr;
  static_cast<void>(api.tolerate(api.stream_query(stream_)));
  if (api.tolerate(api.begin_capture(stream_, kRelaxedCapture)) &&
      api.tolerate(api.end_capture(stream_, &empty))) {
    api.graph_destroy(empty);
  }
}

void Capture::add(std::span<const Command> commands) {
  if (commands.empty() || commands.front().op == Command::Op::kKernel) return;
  if (commands.front().op == Command::Op::kReplay) {
    throw Error(MS_ERR_USAGE, "on a GPU, one graph cannot be replayed inside another");
  }
  try {
    launches_ += launcher_.run(commands);
  } catch (const Error& error) {
    throw not_capturable(error);
  }
  for (const Command& command : commands) {
    if (Image* image = image_of(command)) images_.insert(image);
  }
}

void Capture::finish() {
  try {
    const On api(place_);
    source_ = end();
    if (by_caller_) return;
    api->require(api->graph_instantiate(&graph_, source_, 0), "instantiating the graph");
  } catch (const Error& error) {
    throw not_capturable(error);
  }
}

void Capture::replay(Handle stream) const {
  if (by_caller_) return;
  const On api(place_);
  api->require(api->graph_launch(graph_, stream), "launching a graph");
}

Handle Capture::as_loop(const ms_device::LoopLaunch& check) const {
  if (!loop_) loop_ = instantiate_while(place_, source_, check);
  return *loop_;
}

}  // namespace ms::gpu
