#include "stream/gpu/foreign_capture.hpp"

#include <tuple>

#include "stream/gpu/monitor.hpp"

namespace ms::gpu {
namespace {

using Reference = std::shared_ptr<ForeignGraph>;

// The driver calls this on one of its own threads, where calls to the driver are forbidden.
void drop_reference(void* pointer) {
  const std::unique_ptr<Reference> reference(static_cast<Reference*>(pointer));
  (*reference)->is_destroyed = true;
}

Reference attach_to_capture(Place place, Handle stream) {
  const On api(place);
  if (api->user_object_create == nullptr || api->launch_host_function == nullptr) {
    throw Error(MS_ERR_USAGE,
                "this ROCm is too old for joining somebody else's capture; use queue.record()");
  }
  auto graph = std::make_shared<ForeignGraph>();
  graph->state = StreamState::make(place, std::nullopt);
  auto reference = std::make_unique<Reference>(graph);
  Handle object = nullptr;
  api->require(
      api->user_object_create(&object, reference.get(), drop_reference, 1, kNoDestructorSync),
      "joining the capture");
  std::ignore = reference.release();  // `object` owns it
  api->require(api->graph_retain(api->capture_of(stream).graph, object, 1, kMoveReference),
               "joining the capture");
  return graph;
}

}  // namespace

ForeignCapture::ForeignCapture(Place place, const Handle& target, Monitor& monitor)
    : place_(place),
      target_(target),
      stream_(target),
      monitor_(monitor),
      graph_(attach_to_capture(place, target)),
      launcher_(place, target, *graph_->state) {
  monitor.watch(graph_);
}

void ForeignCapture::add(std::span<const Command> commands) {
  if (target_ != stream_) {
    throw Error(MS_ERR_USAGE,
                "within one capture, all of a queue's work must go into the same stream; make a "
                "queue for each branch");
  }
  for (const Command& command : commands) {
    if (command.op == Command::Op::kKernel) return;
    const bool is_install = command.op == Command::Op::kInstall;
    if (Image* image = image_of(command)) prepare(*image, is_install ? command.revision : nullptr);
  }
  launcher_.run(commands);
}

void ForeignCapture::prepare(Image& image, const Revision* revision) {
  if (revision != nullptr && image.is_uploaded() && monitor_.has_launches_pending()) {
    throw Error(MS_ERR_USAGE,
                "a request has new counts while its queue is still running; synchronize the queue "
                "before the capture begins");
  }
  if (revision != nullptr || !image.is_uploaded()) {
    run_now(place_, "uploading a request", [&](const Api&, Handle service) {
      image.upload(service, stream_);
      if (revision != nullptr) image.install(*revision, service);
      return 0;
    });
  }
  monitor_.adopt(image);
}

void ForeignCapture::call_back(std::function<void()>&& function) {
  const On api(place_);
  const auto call = [](void* kept) { (*static_cast<std::function<void()>*>(kept))(); };
  api->require(api->launch_host_function(stream_, call,
                                         &graph_->callbacks.emplace_back(std::move(function))),
               "capturing a host function");
}

}  // namespace ms::gpu
