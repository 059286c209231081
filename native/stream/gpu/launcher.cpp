#include "stream/gpu/launcher.hpp"

#include <algorithm>
#include <utility>

#include "stream/gpu/image.hpp"

namespace ms::gpu {
namespace {

// Enough to fill any link between GPUs, and few enough to leave room for other streams.
constexpr std::uint64_t kMostBlocks = 128;

}  // namespace

StreamState::StreamState(Place place, Handle stream)
    : status_pin(place, status.span(), false), queue(allocate(place, sizeof(ms_device::Queue))) {
  const On api(place);
  api->require(api->fill(queue.get(), 0, sizeof(ms_device::Queue), stream), "using the stream");
}

Launcher::Launcher(Place place, Handle stream, const StreamState& state)
    : place_(place), stream_(stream), kernel_(Kernel::on(place)) {
  blank_.queue = reinterpret_cast<ms_device::Queue*>(state.queue.get());
  blank_.status = state.status_pin.on_device(&*state.status);
}

void Launcher::launch(const ms_device::Launch& arguments, std::uint64_t blocks) const {
  const auto count = static_cast<unsigned>(std::clamp<std::uint64_t>(blocks, 1, kMostBlocks));
  Api::of(place_.vendor).require(kernel_.launch(stream_, count, arguments), "launching our kernel");
}

std::uint64_t Launcher::start(std::span<const Command> commands) {
  ms_device::Launch arguments = blank_;
  std::uint64_t blocks = 0;
  std::uint64_t launches = 0;
  const auto flush = [&] {
    if (arguments.request_count + arguments.ring_count == 0) return;
    launch(std::exchange(arguments, blank_), std::exchange(blocks, 0));
    ++launches;
  };
  for (const Command& command : commands) {
    const Image* image = image_of(command);
    if (image == nullptr) continue;
    if (command.op == Command::Op::kRing) {
      if (arguments.ring_count == ms_device::kMostRings) flush();
      arguments.rings[arguments.ring_count++] = image->on_device();
      continue;
    }
    if (arguments.request_count == ms_device::kMostRequests) flush();
    arguments.requests[arguments.request_count++] = image->on_device();
    blocks += image->blocks();
    unawaited_blocks_ += image->blocks();
    ++unawaited_;
  }
  flush();
  return launches;
}

std::uint64_t Launcher::wait(std::span<const Command> commands) {
  ms_device::Launch arguments = blank_;
  arguments.is_wait = 1;
  const std::uint64_t blocks = unawaited_blocks_;
  std::uint64_t launches = 0;
  const auto flush = [&] {
    if (arguments.request_count == 0) return;
    launch(arguments, blocks);
    arguments.request_count = 0;
    ++launches;
  };
  for (const Command& command : commands) {
    const Image* image = image_of(command);
    if (image == nullptr) continue;
    if (arguments.request_count == ms_device::kMostRequests) flush();
    arguments.requests[arguments.request_count++] = image->on_device();
    unawaited_blocks_ -= image->blocks();
    --unawaited_;
  }
  flush();
  return launches;
}

std::uint64_t Launcher::follow(std::uint64_t host_events) {
  ms_device::Launch arguments = blank_;
  arguments.is_wait = 1;
  arguments.followed = host_events;
  launch(arguments, unawaited_blocks_);
  return 1;
}

}  // namespace ms::gpu
