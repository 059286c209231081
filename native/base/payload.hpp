// The memory that a message is read from or written to, in the order that its bytes travel. A
// payload consists of strided regions or of contiguous runs, never both.
#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/copy.hpp"

namespace ms {

class Payload {
 public:
  // A range of contiguous elements. A receive may fold what arrives into them.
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

  [[nodiscard]] bool folds() const;  // Whether a receive does arithmetic on what arrives.

  // Returns the payload's memory if it is one gapless range, in order, that needs no fold.
  [[nodiscard]] std::optional<std::span<std::byte>> as_one_run() const;

  [[nodiscard]] Copy pack(std::byte* packed) const;
  [[nodiscard]] Copy unpack(std::byte* packed) const;

  // Splits a payload of runs into about the first half of its elements, and the rest.
  [[nodiscard]] std::pair<Payload, Payload> halves() const;

 private:
  std::vector<Region> regions_;
  std::vector<Run> runs_;
  std::size_t bytes_ = 0;
  std::size_t count_ = 0;
};

}  // namespace ms
