// The contiguous memory that a network or a peer reads or writes for one end of a message. It is
// the user's own buffer where possible, or else a staging buffer that the lane packs or unpacks.
#pragma once

#include <memory>
#include <span>

#include "base/pages.hpp"
#include "transport/transport.hpp"

namespace ms {

class WireBuffer {
 public:
  // `is_pinned` means that a device moves the bytes, and can reach a GPU but not read-only pages.
  WireBuffer(const Message& message, bool is_pinned, bool must_be_private = false);

  [[nodiscard]] bool is_staged() const { return is_staged_; }
  [[nodiscard]] Place place() const { return place_; }

  [[nodiscard]] std::span<std::byte> memory() const { return memory_; }  // all the slots

  // Describes how the message gets to `carrier`, for the user to read.
  [[nodiscard]] std::string method(std::string_view carrier) const;

  static Slots slots_at_receiver(const Terms& terms) {
    return {terms.mode == Mode::kAlternating ? 2U : 1U, terms.bytes};
  }
  // Returns where the message of a start, counted from 1, lies in the receiver's memory.
  static std::size_t offset_at_receiver(const Terms& terms, std::uint64_t start) {
    return (start - 1) % slots_at_receiver(terms).count * terms.bytes;
  }

  // Returns a lane with the copy that this end needs, and no flags yet.
  [[nodiscard]] Lane lane(const Message& message, const Terms& terms) const;

 private:
  Place place_;
  bool is_staged_ = false;
  bool leaves_gpu_ = false;
  Pages host_staging_;
  std::shared_ptr<std::byte> device_staging_;
  std::span<std::byte> memory_;
};

}  // namespace ms
