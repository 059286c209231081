#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>

#include "stream/gpu/launcher.hpp"

namespace ms::gpu {

class Monitor;

// Our share of a graph that somebody else captured. The graph keeps it alive. Its replays may be on
// any stream, and so have a state of their own.
struct ForeignGraph {
  std::shared_ptr<StreamState> state;
  std::list<std::function<void()>> callbacks;
  std::atomic<bool> is_destroyed{false};
};

// Adds starts and waits to a capture that somebody else began. Nobody tells us of its replays, so
// its requests are made ready at once, and the monitor watches it for as long as it exists.
class ForeignCapture final : public Recording {
 public:
  // `target` is always the stream that the queue's work would go into now.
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
