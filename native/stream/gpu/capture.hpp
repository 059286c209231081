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
  // `is_open` is set for as long as the stream is being captured.
  Capture(Place place, Handle stream, const StreamState& state, std::atomic<bool>& is_open);
  ~Capture() override;

  void add(std::span<const Command> commands) override;
  void finish() override;

  [[nodiscard]] const std::set<Image*>& images() const { return images_; }
  [[nodiscard]] std::uint64_t launches() const { return launches_; }
  void replay() const;

 private:
  Handle end();

  Place place_;
  Handle stream_;
  std::atomic<bool>* is_open_;
  Launcher launcher_;
  std::set<Image*> images_;
  std::uint64_t launches_ = 0;
  Handle graph_ = nullptr;
};

}  // namespace ms::gpu
