// A few small blocks that a communicator's channels use again and again. A rank maps each peer's
// arena once, so a short-lived request makes no mapping and takes no page fault. Thread-safe.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/shared_file.hpp"

namespace ms {

class Arena : NonCopyable {
 public:
  // Every block begins with this. A stream may write a block until its end has been destroyed.
  struct Head {
    std::uint64_t ends_gone;
  };

  ~Arena();

  // Returns a zeroed block, unless it would be too large or all are in use.
  std::optional<Extent> take(std::size_t bytes);
  // Each of a block's two ends calls this last. A block whose peer never came is not used again.
  static void leave(std::byte* block);

  // Call this after take() has succeeded.
  [[nodiscard]] Extent extent() const { return extent_; }

  // Returns the address of a block in any rank's arena, which stays mapped as long as this object.
  std::byte* find(const std::shared_ptr<SharedFile>& file, Extent arena, Extent block);

 private:
  static constexpr std::size_t kBlocks = 24;
  static constexpr std::size_t kBlockBytes = std::size_t{12} << 10;

  struct View {
    std::shared_ptr<SharedFile> file;
    Mapping mapping;
  };

  std::byte* view(const std::shared_ptr<SharedFile>& file, Extent arena);

  std::mutex mutex_;
  Extent extent_;
  std::array<bool, kBlocks> was_taken_{};
  std::map<std::pair<const SharedFile*, std::uint64_t>, View> views_;  // by file and offset
};

}  // namespace ms
