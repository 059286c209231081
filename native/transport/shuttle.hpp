// Two blocks that go back and forth between two ranks of a node, one made by each.
//
// On AMD's processors, a core that reads lines which another has written takes them over. So a rank
// stages its message in the block that it last received one in, and writes it with no cache miss. A
// rank that holds neither block uses its channel's own slots. Any thread may call this.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace ms {

class Shuttle {
 public:
  static constexpr std::size_t kBytes = std::size_t{512} << 10;

  // A sender tells its receiver which block has the message, as the sender names it.
  enum Block : std::uint8_t { kNeither, kOurs, kTheirs };

  // It has been measured only on these processors.
  static bool pays() {
#ifdef __x86_64__
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
  }

  static Block as_peer_names(Block block) {
    return block == kNeither ? kNeither : (block == kOurs ? kTheirs : kOurs);
  }

  void locate(Block block, std::byte* address) {
    addresses_[block].store(address, std::memory_order_relaxed);
  }
  [[nodiscard]] std::byte* address(Block block) const {
    return addresses_[block].load(std::memory_order_relaxed);
  }

  void hold(Block block) {
    latest_.store(block, std::memory_order_relaxed);
    // Release: orders our reads of the block before the next taker's writes.
    is_held_[block].store(true, std::memory_order_release);
  }

  Block take() {
    const Block latest = latest_.load(std::memory_order_relaxed);
    for (const Block block : {latest, as_peer_names(latest)}) {
      if (is_held_[block].load(std::memory_order_relaxed) &&
          is_held_[block].exchange(false, std::memory_order_acquire)) {  // pairs with hold()
        return block;
      }
    }
    return kNeither;
  }

 private:
  std::array<std::atomic<std::byte*>, 3> addresses_{};
  std::array<std::atomic<bool>, 3> is_held_{};
  std::atomic<Block> latest_{kNeither};
};

}  // namespace ms
