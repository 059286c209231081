// The replays of a graph that runs until a flag is set. Only the stream decides how many there are,
// so it publishes its progress for the queue and for the transports that arm starts in advance.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>

#include "base/lifetime.hpp"

namespace ms {

class Loop : public std::enable_shared_from_this<Loop>, NonCopyable {
 public:
  using Flag = std::span<const unsigned char>;

  struct Progress {
    std::uint64_t replays;  // that have begun
    bool has_ended;
  };

  explicit Loop(Flag flag) : flag_(flag) {}

  [[nodiscard]] Flag flag() const { return flag_; }

  [[nodiscard]] Progress progress() const {
    const std::scoped_lock lock(mutex_);
    const std::uint64_t word = __atomic_load_n(word_, __ATOMIC_ACQUIRE);  // pairs with the stream
    return {word >> 1, (word & 1) != 0};
  }

  // A host stream calls this before each replay. Once it is false, the loop may be destroyed.
  bool goes_on(std::uint64_t replays, std::uint64_t times) {
    const auto is_set = [](auto& byte) { return __atomic_load_n(&byte, __ATOMIC_RELAXED) != 0; };
    const bool has_ended = replays == times || std::ranges::any_of(flag_, is_set);
    // Release: orders our reads of this object before the word that lets the queue drop it.
    __atomic_store_n(&own_word_, has_ended ? replays << 1 | 1 : (replays + 1) << 1,
                     __ATOMIC_RELEASE);
    return !has_ended;
  }

  // A GPU publishes the same word in memory that it has mapped, until its stream wants that back.
  void borrow(std::uint64_t* word) {
    const std::scoped_lock lock(mutex_);
    __atomic_store_n(word, 0, __ATOMIC_RELAXED);
    word_ = word;
  }

  void give_back() {
    const std::scoped_lock lock(mutex_);
    own_word_ = __atomic_load_n(word_, __ATOMIC_RELAXED);
    word_ = &own_word_;
  }

 private:
  const Flag flag_;
  mutable std::mutex mutex_;
  std::uint64_t own_word_ = 0;
  const std::uint64_t* word_ = &own_word_;
};

}  // namespace ms
