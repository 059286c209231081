// Lists the addresses of every word that a program moves in packets. If the program suits the
// kernel's fast path (fast_path.cuh), the table also lists its small local copies and handshakes.
#pragma once

#include <algorithm>
#include <vector>

#include "stream/gpu/tables.hpp"
#include "stream/program.hpp"

namespace ms::gpu {

inline bool folds(const Lane& lane) {
  return std::ranges::any_of(lane.copy.moves(),
                             [](const Copy::Move& move) { return move.fold.has_value(); });
}

class WordTable {
 public:
  struct Span {
    const ms_device::WordCopy* first = nullptr;
    ms_device::u32 count = 0;
    bool are_received = false;
  };

  WordTable() = default;
  WordTable(const Rounds& rounds, bool is_fixed);

  [[nodiscard]] bool has_fast_path() const { return has_fast_path_; }
  [[nodiscard]] std::size_t bytes() const;

  // Writes the table to memory that will be copied to `on_device`. The caller sets Entry::request.
  ms_device::Entry write(std::byte* on_host, const std::byte* on_device);
  // Call this only after write().
  [[nodiscard]] Span of_lane(std::size_t index) const;

 private:
  using Addresses = std::vector<const std::byte*>;  // the address of each byte, in order
  struct Place {
    std::size_t index = 0;  // among the sends, or among the receives
    std::size_t count = 0;
    bool is_received = false;
  };

  Place add_message(const Lane& lane);
  Place add_local_copy(const Lane& lane);
  ms_device::u64 side_of_word(const Addresses& bytes, std::size_t word);

  bool has_fast_path_ = false;
  std::vector<ms_device::WordCopy> sends_;
  std::vector<ms_device::WordCopy> receives_;
  Addresses scattered_;
  std::vector<Place> places_;  // by lane
  const ms_device::WordCopy* on_device_ = nullptr;
};

}  // namespace ms::gpu
