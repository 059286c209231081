// Turns batches of starts and waits into kernel launches, for a GPU stream or for its capture.
#pragma once

#include <memory>
#include <span>
#include <unordered_set>

#include "base/pages.hpp"
#include "gpu/memory.hpp"
#include "stream/gpu/image.hpp"
#include "stream/gpu/kernel.hpp"
#include "stream/stream.hpp"

namespace ms::gpu {

// The kernel's state, on the device and on the host. Launches that share it must not overlap.
struct StreamState {
  // Zeroes the state in `stream`, or at once if there is none. Its destruction is deferred.
  static std::shared_ptr<StreamState> make(Place place, std::optional<Handle> stream);

  explicit StreamState(Place place);

  FlagPage<ms_device::Status> status;
  Pin status_pin;
  std::shared_ptr<std::byte> queue;
};

class Launcher {
 public:
  Launcher(Place place, Handle stream, const StreamState& state);

  // These two return how many launches they made.
  std::uint64_t run(std::span<const Command> commands);
  std::uint64_t follow(std::uint64_t host_events);

  // Takes back the buffers that peers write directly.
  void revoke(std::span<const Image* const> images);

  // Whether some start has no wait yet.
  [[nodiscard]] bool has_unawaited() const { return unawaited_ > 0; }

 private:
  using Images = std::span<const Image* const>;

  void launch(ms_device::Launch arguments, Images images, Images rings);
  [[nodiscard]] bool takes_fast_path(const ms_device::Launch& arguments, Images images) const;
  void launch_in_parts(const ms_device::Launch& arguments, Images images, Images rings);
  void submit(ms_device::Launch& arguments, Images images, std::uint64_t blocks);

  Place place_;
  Handle stream_;
  const Kernel& kernel_;
  ms_device::Launch blank_{};
  std::uint64_t launches_ = 0;
  std::atomic<std::uint64_t> unawaited_{0};
  // These requests run as lanes and have no wait yet. Every wait needs blocks to advance them all.
  std::unordered_set<const Image*> in_lanes_;
  std::uint64_t blocks_in_lanes_ = 0;
};

}  // namespace ms::gpu
