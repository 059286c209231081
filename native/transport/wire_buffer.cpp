#include "transport/wire_buffer.hpp"

#include "gpu/memory.hpp"

namespace ms {
namespace {

// A run that was joined from two arrays may cross from one allocation into its neighbour.
bool can_export(Place place, std::span<std::byte> run) {
  const auto exported = gpu::export_memory(place, run.data());
  return exported && exported->offset + run.size() <= exported->allocation_bytes;
}

}  // namespace

WireBuffer::WireBuffer(const Message& message, bool is_pinned, bool must_be_private)
    : place_(is_pinned ? message.place : Place{}), leaves_gpu_(place_ != message.place) {
  if (message.bytes == 0) return;
  const std::size_t slots =
      message.is_send() ? 1 : slots_at_receiver({message.bytes, message.mode}).count;
  const auto run = message.payload.as_one_run();
  // A later round reads the buffer in the same kernel, which on some memory would miss the write.
  const bool may_be_stale = run && place_.is_gpu() && !message.is_send() &&
                            !message.is_in_last_round &&
                            !gpu::shows_writes_to_kernels(place_, run->data());
  if (run && !must_be_private && !may_be_stale && !message.is_pipe && slots == 1 && !leaves_gpu_ &&
      !(is_pinned && message.is_read_only) && (!place_.is_gpu() || can_export(place_, *run))) {
    memory_ = *run;
    return;
  }
  is_staged_ = true;
  const std::size_t bytes = slots * message.bytes;
  if (place_.is_gpu()) {
    device_staging_ = gpu::allocate(place_, bytes, gpu::Sharing::kWritten);
    memory_ = {device_staging_.get(), bytes};
  } else {
    host_staging_ = Pages(bytes);
    memory_ = host_staging_.span().first(bytes);
  }
}

std::string WireBuffer::method(std::string_view carrier) const {
  if (!is_staged_) return text("handed to ", carrier);
  if (leaves_gpu_) return text("staged through pinned memory for ", carrier);
  return text(place_.is_gpu() ? "staged on the GPU for " : "staged for ", carrier);
}

Lane WireBuffer::lane(const Message& message, const Terms& terms) const {
  Lane lane;
  if (!is_staged_) return lane;
  lane.bytes = terms.bytes;
  if (!place_.is_gpu()) lane.host_memory.push_back({host_staging_.span()});
  lane.first_slot = memory_.data();
  lane.piece_bytes = terms.bytes;
  if (message.is_send()) {
    lane.copy = message.payload.pack(memory_.data());
    lane.staging = Lane::Staging::kTarget;
  } else {
    lane.copy = message.payload.unpack(memory_.data());
    lane.staging = Lane::Staging::kSource;
    lane.slots = slots_at_receiver(terms);
  }
  return lane;
}

}  // namespace ms
