#pragma once

#include <memory>
#include <span>

#include "transport/transport.hpp"

namespace ms {

// The contiguous memory that a network reads or writes for one end of a message: the user's own
// buffer where that will do, and otherwise a private one that the lane packs or unpacks.
class WireBuffer {
 public:
  explicit WireBuffer(const Message& message);

  [[nodiscard]] bool is_staged() const { return staging_ != nullptr; }

  // Both slots, where a receiver has two.
  [[nodiscard]] std::span<std::byte> memory() const { return memory_; }

  // Where the message of a start, counted from 1, lies in the receiver's memory.
  static std::size_t offset_at_receiver(const Terms& terms, std::uint64_t start) {
    return terms.mode == MS_MODE_ALTERNATING ? (start - 1) % 2 * terms.bytes : 0;
  }

  // A lane with the copy that this end needs, and no flags yet.
  [[nodiscard]] Lane lane(const Message& message, const Terms& terms) const;

 private:
  std::unique_ptr<std::byte[]> staging_;
  std::span<std::byte> memory_;
};

}  // namespace ms
