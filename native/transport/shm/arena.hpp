// Blocks that a communicator's channels use again and again: some small ones, and a few long rings.
// A rank maps each slab of them once, so a short-lived request makes no mapping and takes no page
// fault. Any thread may call it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/shared_file.hpp"
#include "transport/shuttle.hpp"

namespace ms {

// The bytes of the cache that a core has to itself.
std::size_t private_cache_bytes();

class Arena : NonCopyable {
 public:
  static constexpr std::size_t kLongestRing = std::size_t{4} << 20;

  // Every block begins with this. A stream may write a block until its end has been destroyed.
  struct Head {
    std::uint64_t ends_gone;
  };

  struct Block {
    Extent slab;
    Extent extent;
  };

  ~Arena();

  // Both return nothing if all are in use. A small block is zeroed, and so is a ring's first page.
  std::optional<Block> take_small(std::size_t bytes);
  std::optional<Block> take_ring();

  // Returns this rank's block of the shuttle to a peer. It is empty if too many peers have one.
  Extent shuttle_block(int peer);
  Shuttle& shuttle(int peer);

  // Each of a block's two ends calls this last. A block whose peer never came is not used again.
  static void leave(std::byte* block);

  // Returns the address of a block in any rank's arena, which stays mapped as long as this object.
  std::byte* find(const std::shared_ptr<SharedFile>& file, Block block);

 private:
  struct View {
    std::shared_ptr<SharedFile> file;
    Mapping mapping;
  };

  struct Pool {
    std::size_t slab_blocks;
    std::size_t most_blocks;
    std::vector<Block> blocks;  // all that have ever been taken
  };

  std::optional<Block> take(Pool& pool, std::size_t stride, std::size_t zeroed);
  std::optional<Extent> new_slab(std::size_t bytes);
  std::byte* locate(const std::shared_ptr<SharedFile>& file, Block block);

  std::mutex mutex_;
  Pool small_{.slab_blocks = 24, .most_blocks = 24};
  Pool rings_{.slab_blocks = 1, .most_blocks = 8};
  std::map<int, Shuttle> shuttles_;  // by peer, as is the next
  std::map<int, Extent> shuttle_blocks_;
  std::map<std::pair<const SharedFile*, std::uint64_t>, View> views_;  // by file and offset
};

}  // namespace ms
