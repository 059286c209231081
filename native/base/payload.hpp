#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/copy.hpp"

namespace ms {

// Where the bytes of a message come from or go to, in the order that they travel. It is made of
// strided regions or of runs, and never both.
class Payload {
 public:
  // Contiguous elements. A receive may fold what arrives into them.
  struct Run {
    std::byte* address = nullptr;
    std::size_t count = 0;
    std::size_t size = 1;  // of an element as it travels
    std::optional<Fold> fold;
    const std::byte* with = nullptr;
  };

  void add(Region region);
  void add(const Run& run);

  [[nodiscard]] const std::vector<Region>& regions() const { return regions_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] std::size_t count() const { return count_; }

  // Whether a receive does arithmetic on what arrives.
  [[nodiscard]] bool folds() const;

  // Its memory, if that is gapless, in order, and just as it travels.
  [[nodiscard]] std::optional<std::span<std::byte>> as_one_run() const;

  [[nodiscard]] Copy pack(std::byte* packed) const;
  [[nodiscard]] Copy unpack(std::byte* packed) const;

  // Of runs: the first half of the elements, and the rest.
  [[nodiscard]] std::pair<Payload, Payload> halves() const;

 private:
  std::vector<Region> regions_;
  std::vector<Run> runs_;
  std::size_t bytes_ = 0;
  std::size_t count_ = 0;
};

}  // namespace ms
