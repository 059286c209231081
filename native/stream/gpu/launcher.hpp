#pragma once

#include <memory>
#include <span>

#include "base/pages.hpp"
#include "gpu/memory.hpp"
#include "stream/gpu/kernel.hpp"
#include "stream/stream.hpp"

namespace ms::gpu {

// What the kernel keeps for one stream, on the device and on the host. Destroy it only in a sweep.
struct StreamState {
  StreamState(Place place, Handle stream);

  FlagPage<ms_device::Status> status;
  Pin status_pin;
  std::shared_ptr<std::byte> queue;
};

// Turns batches of starts and waits into launches, for a stream or for its capture.
class Launcher {
 public:
  Launcher(Place place, Handle stream, const StreamState& state);

  // Each returns how many launches it made.
  std::uint64_t start(std::span<const Command> commands);
  std::uint64_t wait(std::span<const Command> commands);
  std::uint64_t follow(std::uint64_t host_events);

  // Whether a start has had no wait yet.
  [[nodiscard]] bool has_unawaited() const { return unawaited_ > 0; }

 private:
  void launch(const ms_device::Launch& arguments, std::uint64_t blocks) const;

  Place place_;
  Handle stream_;
  const Kernel& kernel_;
  ms_device::Launch blank_{};
  // A wait advances all that is in flight, and so needs blocks for all of it.
  std::uint64_t unawaited_blocks_ = 0;
  std::atomic<std::uint64_t> unawaited_{0};
};

}  // namespace ms::gpu
