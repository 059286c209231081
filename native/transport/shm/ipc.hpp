// One end of a channel between two GPUs of a node, over CUDA or HIP IPC. Each end has an inbox on
// its own GPU, which holds the flags that it waits for and that the other end's kernel writes. A
// small message goes into the receiver's inbox, as packets. A larger one is written into the
// receiver's buffer, or into a staging buffer if that is strided or cannot be exported.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/shared_file.hpp"
#include "gpu/memory.hpp"
#include "transport/wire_buffer.hpp"

namespace ms {

class IpcEnd : NonCopyable {
 public:
  explicit IpcEnd(const Message& message);
  ~IpcEnd();

  // The address is empty if this end's memory cannot be exported.
  [[nodiscard]] const Bytes& address() const { return address_; }

  // Whether the two GPUs can write each other's memory. Both ends give the same answer.
  [[nodiscard]] bool can_reach(std::string_view peer_address, bool is_same_process) const;

  // The peer's shared file shows `presence` for as long as its end is open.
  Lane connect(const Terms& terms, std::string_view peer_address, std::shared_ptr<SharedFile> peer,
               Presence presence);

  [[nodiscard]] std::string method() const;

 private:
  enum class Path : std::uint8_t { kPackets, kStaged, kDirect };
  struct Memory;
  struct Address;

  std::byte* map(const Memory& memory, std::size_t bytes);
  [[nodiscard]] Lane packet_lane(const Terms& terms, std::uint64_t* peer_inbox) const;
  Lane flagged_lane(const Terms& terms, std::uint64_t* peer_inbox, const Memory& target);
  [[nodiscard]] std::uint64_t* inbox() const {
    return reinterpret_cast<std::uint64_t*>(inbox_.get());
  }

  Message message_;
  Bytes address_;
  Path path_ = Path::kPackets;  // the receiver's choice
  std::shared_ptr<std::byte> inbox_;
  std::shared_ptr<WireBuffer> buffer_;  // only at a receiver that does not take packets
  std::vector<std::shared_ptr<std::byte>> mappings_;

  // The peer marks this extent while it maps our GPU memory, and we free that only afterwards.
  Extent mapping_mark_;
  std::optional<Extent> peer_mapping_mark_;
  std::shared_ptr<SharedFile> peer_file_;
};

}  // namespace ms
