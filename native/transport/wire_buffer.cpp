#include "transport/wire_buffer.hpp"

namespace ms {
namespace {

std::size_t slot_count(const Message& message) {
  return !message.is_send() && message.mode == MS_MODE_ALTERNATING ? 2 : 1;
}

}  // namespace

WireBuffer::WireBuffer(const Message& message) {
  const auto run = as_one_run(message.regions);
  if (run && slot_count(message) == 1) {
    memory_ = *run;
    return;
  }
  const std::size_t bytes = slot_count(message) * message.bytes;
  staging_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
  memory_ = {staging_.get(), bytes};
}

Lane WireBuffer::lane(const Message& message, const Terms& terms) const {
  Lane lane;
  if (!is_staged()) return lane;
  lane.bytes = terms.bytes;
  if (message.is_send()) {
    lane.copy = Copy::pack(memory_.data(), message.regions);
  } else {
    lane.copy = Copy::unpack(message.regions, memory_.data());
    lane.staging = Lane::Staging::kSource;
    lane.slots = {slot_count(message), terms.bytes};
  }
  return lane;
}

}  // namespace ms
