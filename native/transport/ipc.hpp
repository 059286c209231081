#pragma once

#include <memory>
#include <optional>

#include "base/shared_file.hpp"
#include "gpu/memory.hpp"
#include "transport/wire_buffer.hpp"

namespace ms {

// The payload's path between two GPUs of a node: the sender's kernel writes the receiver's buffer,
// or its staging if that buffer is strided or cannot be exported. The flags stay in shared memory.
class IpcEnd {
 public:
  explicit IpcEnd(const Message& message);
  IpcEnd(const IpcEnd&) = delete;
  IpcEnd& operator=(const IpcEnd&) = delete;
  ~IpcEnd();

  // Empty if this end cannot take part.
  [[nodiscard]] const Bytes& address() const { return address_; }

  // Both ends give the same answer.
  [[nodiscard]] bool can_reach(std::string_view peer_address) const;

  // A lane with the copy that this end needs, and no flags yet.
  Lane connect(const Terms& terms, std::string_view peer_address, std::shared_ptr<SharedFile> peer);

  [[nodiscard]] std::string method() const;

 private:
  Message message_;
  Bytes address_;
  bool is_staged_ = false;
  std::shared_ptr<WireBuffer> buffer_;  // a receiver's
  std::shared_ptr<std::byte> mapped_;   // a sender's view of it

  // The sender marks this until it has unmapped the buffer, which must not be freed before then.
  Extent mapping_mark_;
  std::shared_ptr<SharedFile> peer_file_;
};

}  // namespace ms
