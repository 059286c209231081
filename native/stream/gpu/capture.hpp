#pragma once

#include <atomic>
#include <optional>
#include <set>

#include "stream/gpu/image.hpp"
#include "stream/gpu/launcher.hpp"

namespace ms::gpu {

// A recording on a GPU: the stream is captured, with whatever the user launches into it meanwhile.
// A launch's arguments only name tables, and the counters in those grow on the device, so the same
// graph is right for every replay.
class Capture final : public Recording {
 public:
  // `is_open` is set for as long as the stream is being captured. If that is done `by_caller`, the
  // caller also launches the replays.
  Capture(Place place, Handle stream, const StreamState& state, std::atomic<bool>& is_open,
          bool by_caller);
  ~Capture() override;

  void add(std::span<const Command> commands) override;
  void finish() override;

  [[nodiscard]] const std::set<Image*>& images() const { return images_; }
  [[nodiscard]] std::uint64_t launches() const { return launches_; }
  void replay(Handle stream) const;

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
  Handle graph_ = nullptr;
};

}  // namespace ms::gpu
