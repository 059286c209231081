#include "stream/gpu/launcher.hpp"

#include "gpu/deferred_free.hpp"

namespace ms::gpu {
namespace {

namespace device = ms_device;

std::uint64_t blocks_for(device::u32 words) {
  return round_up(words, device::kWordsPerBlock) / device::kWordsPerBlock;
}

template <class T>
std::span<T> take(std::span<T>& items, std::size_t most) {
  const std::span taken = items.first(std::min(most, items.size()));
  items = items.subspan(taken.size());
  return taken;
}

}  // namespace

StreamState::StreamState(Place place)
    : status_pin(place, status.span(), false),
      queue(allocate(place, sizeof(device::Queue), Sharing::kPrivate)) {}

std::shared_ptr<StreamState> StreamState::make(Place place, std::optional<Handle> stream) {
  std::shared_ptr<StreamState> state(new StreamState(place),
                                     [](StreamState* old) { defer_free([old] { delete old; }); });
  const auto zero = [&](const Api& api, Handle in) {
    return api.fill(state->queue.get(), 0, sizeof(device::Queue), in);
  };
  if (stream) {
    const On api(place);
    api->require(zero(*api, *stream), "using the stream");
  } else {
    run_now(place, "zeroing GPU memory", zero);
  }
  return state;
}

Launcher::Launcher(Place place, Handle stream, const StreamState& state)
    : place_(place), stream_(stream), kernel_(Kernel::on(place)) {
  blank_.queue = reinterpret_cast<device::Queue*>(state.queue.get());
  blank_.status = state.status_pin.on_device(&*state.status);
}

std::uint64_t Launcher::run(std::span<const Command> commands) {
  std::vector<const Image*> starts, rings, waits;
  for (const Command& command : commands) {
    const Image* image = image_of(command);
    if (image == nullptr) continue;
    if (command.op == Command::Op::kStart) starts.push_back(image);
    if (command.op == Command::Op::kRing) rings.push_back(image);
    if (command.op == Command::Op::kWait) waits.push_back(image);
  }
  const std::uint64_t before = launches_;
  const bool is_one_launch = starts == waits && starts.size() <= device::kMostRequests &&
                             rings.size() <= device::kMostRings;
  device::Launch arguments = blank_;
  arguments.starts = 1;
  arguments.waits = is_one_launch ? 1 : 0;
  launch_in_parts(arguments, starts, rings);
  if (!is_one_launch) {
    arguments.starts = 0;
    arguments.waits = 1;
    launch_in_parts(arguments, waits, {});
  }
  return launches_ - before;
}

// Splits a batch that is too large for one launch. The doorbells ring after the last start.
void Launcher::launch_in_parts(const device::Launch& arguments, Images images, Images rings) {
  while (!images.empty() || !rings.empty()) {
    const Images some = take(images, device::kMostRequests);
    launch(arguments, some, take(rings, images.empty() ? device::kMostRings : 0));
  }
}

bool Launcher::takes_fast_path(const device::Launch& arguments, Images images) const {
  if (images.empty() || arguments.ring_count > 0) return false;
  if (arguments.waits != 0 && !in_lanes_.empty()) return false;
  return std::ranges::all_of(images, &Image::has_fast_path);
}

void Launcher::launch(device::Launch arguments, Images images, Images rings) {
  for (const Image* ring : rings) arguments.rings[arguments.ring_count++] = ring->on_device();
  const bool is_fast = takes_fast_path(arguments, images);
  arguments.mode = is_fast ? device::Launch::kFastPath : device::Launch::kLanes;
  std::uint64_t sending = 0;
  std::uint64_t receiving = 0;
  for (const Image* image : images) {
    if (arguments.starts != 0) sending += blocks_for(image->entry().sends);
    if (arguments.waits != 0) receiving += blocks_for(image->entry().receives);
    if (!is_fast && in_lanes_.insert(image).second) blocks_in_lanes_ += image->blocks();
  }
  submit(arguments, images, is_fast ? std::max(sending, receiving) : blocks_in_lanes_);

  if (arguments.starts != 0) unawaited_ += images.size();
  if (arguments.waits == 0) return;
  unawaited_ -= images.size();
  for (const Image* image : images) {
    if (in_lanes_.erase(image) != 0) blocks_in_lanes_ -= image->blocks();
  }
}

void Launcher::submit(device::Launch& arguments, Images images, std::uint64_t blocks) {
  for (const Image* image : images) arguments.entries[arguments.entry_count++] = image->entry();
  const auto count =
      static_cast<unsigned>(std::clamp<std::uint64_t>(blocks, 1, device::kMostBlocks));
  Api::of(place_.vendor).require(kernel_.launch(stream_, count, arguments), "launching our kernel");
  ++launches_;
}

std::uint64_t Launcher::follow(std::uint64_t host_events) {
  device::Launch arguments = blank_;
  arguments.waits = 1;
  arguments.followed = host_events;
  launch(arguments, {}, {});
  return 1;
}

void Launcher::revoke(Images images) {
  while (!images.empty()) {
    device::Launch arguments = blank_;
    arguments.mode = device::Launch::kRevoke;
    submit(arguments, take(images, device::kMostRequests), 1);
  }
}

}  // namespace ms::gpu
