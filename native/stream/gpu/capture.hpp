// Records a GPU queue by stream capture, with any kernels that the user launches meanwhile. Our
// launches only point to tables whose counters grow on the device, so one graph suits every replay.
#pragma once

#include <atomic>
#include <optional>
#include <set>

#include "stream/gpu/image.hpp"
#include "stream/gpu/launcher.hpp"

namespace ms::gpu {

class Capture final : public Recording {
 public:
  // `is_open` stays true while the stream is being captured. With `by_caller`, the caller begins
  // and ends the capture, and launches the replays.
  Capture(Place place, Handle stream, const StreamState& state, std::atomic<bool>& is_open,
          bool by_caller);
  ~Capture() override;

  void add(std::span<const Command> commands) override;
  void finish() override;

  [[nodiscard]] const std::set<Image*>& images() const { return images_; }
  [[nodiscard]] std::uint64_t launches() const { return launches_; }
  void replay(Handle stream) const;
  // Returns the graph inside a WHILE node (while_graph.hpp), or null. It is made on first use.
  [[nodiscard]] Handle as_loop(const ms_device::LoopLaunch& check) const;

 private:
  Handle end();
  void revive_stream(const Api& api) const;

  Place place_;
  Handle stream_;
  std::atomic<bool>* is_open_;
  bool by_caller_;
  Launcher launcher_;
  std::set<Image*> images_;
  std::uint64_t launches_ = 0;
  Handle source_ = nullptr;  // from which the two executable graphs are made
  Handle graph_ = nullptr;
  mutable std::optional<Handle> loop_;
};

}  // namespace ms::gpu
