// The state of each channel on a port: its peer's keys, and the words that the stream and NIC use.
#pragma once

#include <array>
#include <vector>

#include "base/pages.hpp"
#include "transport/ofi/endpoint.hpp"
#include "transport/transport.hpp"

namespace ms::ofi {

// The memory keys that an end sends to its peer when they match.
struct Keys {
  struct Bank {
    std::uint64_t data = 0;
    std::uint64_t word = 0;  // the key of the region for the peer's atomic add
    std::uint64_t word_offset = 0;
  };

  std::array<Bank, 2> banks;
  std::uint64_t bank_count = 1;
  std::uint64_t largest_write = 0;
};

struct End {
  Terms terms;
  fi_addr_t peer = FI_ADDR_UNSPEC;
  Keys peer_keys;
  std::uint64_t transfers = 0;  // how many have been armed
};

// At a sender these words count transfers. At a receiver, `flag` and `arrivals` hold the number of
// the next transfer, so that the sender's fetch returns the number of the transfer that it ends.
struct Words {
  alignas(kCacheLine) std::uint64_t flag;      // the stream waits for it
  alignas(kCacheLine) std::uint64_t arrivals;  // the peer adds to it
  alignas(kCacheLine) std::uint64_t rings;     // the stream raises it, if a thread relays its rings
};

// The end of one message, or the ends of a request's pipes in one direction. Their words lie
// together, so that one memory region and one GPU mapping serve them all.
class Ends {
 public:
  Ends(const Message& message, std::size_t count)
      : banks_(has_two_banks(message) ? 2 : 1),
        ends_(count),
        pages_(count * banks_ * sizeof(Words)),
        words_(reinterpret_cast<Words*>(pages_.data()), count * banks_) {
    for (std::size_t index = 0; index < words_.size(); ++index) {
      const std::uint64_t first = message.is_send() ? 0 : 1 + index % banks_;
      words_[index] = {first, first, 0};
    }
  }

  [[nodiscard]] std::size_t banks() const { return banks_; }
  [[nodiscard]] std::span<std::byte> memory() const { return pages_.span(); }
  [[nodiscard]] End& operator[](std::size_t end) { return ends_.at(end); }
  [[nodiscard]] Words& words(std::size_t end, std::size_t bank = 0) const {
    return words_[end * banks_ + bank];
  }
  [[nodiscard]] std::uint64_t offset_of(const std::uint64_t& word) const {
    return reinterpret_cast<const std::byte*>(&word) - pages_.data();
  }

 private:
  static bool has_two_banks(const Message& message) {
    return !message.is_send() && message.mode == Mode::kAlternating && message.bytes > 0;
  }

  std::size_t banks_;
  std::vector<End> ends_;
  Pages pages_;
  std::span<Words> words_;
};

}  // namespace ms::ofi
