// Adds starts and waits to a foreign capture: one that the user began. We are not told of replays,
// so requests are uploaded at once, and the monitor watches the graph for as long as it exists.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>

#include "stream/gpu/launcher.hpp"

namespace ms::gpu {

class Monitor;

// Our state in the user's graph, which keeps it alive. A replay may run on any stream, so it cannot
// share the queue's StreamState.
struct ForeignGraph {
  std::shared_ptr<StreamState> state;
  std::list<std::function<void()>> callbacks;
  std::atomic<bool> is_destroyed{false};
};

class ForeignCapture final : public Recording {
 public:
  // `target` refers to a variable that always holds the stream into which the queue's work goes.
  ForeignCapture(Place place, const Handle& target, Monitor& monitor);

  void add(std::span<const Command> commands) override;
  void finish() override {}
  void call_back(std::function<void()>&& function) override;
  [[nodiscard]] bool is_destroyed() const override { return graph_->is_destroyed; }

 private:
  void prepare(Image& image, const Revision* revision);

  Place place_;
  const Handle& target_;
  Handle stream_;
  Monitor& monitor_;
  std::shared_ptr<ForeignGraph> graph_;
  Launcher launcher_;
};

}  // namespace ms::gpu
