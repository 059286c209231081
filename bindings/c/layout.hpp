// Lists the memory of some items in the order of MPI's type map, as arrays that the core can copy.
#pragma once

#include "datatype.hpp"

namespace ms::c {

// Runs of equal length: strided from `address`, or else at the offsets that `rows` lists.
struct Piece {
  [[nodiscard]] std::int64_t bytes() const;
  [[nodiscard]] bool is_one_run() const { return repeats.empty() && !rows; }
  // Returns a piece of the same shape, with no gaps.
  [[nodiscard]] Piece packed_at(std::int64_t start) const;

  std::int64_t address = 0;
  std::int64_t run = 0;         // in bytes
  std::vector<Repeat> repeats;  // outermost first
  std::shared_ptr<const std::vector<std::int64_t>> rows;
};

struct Layout {
  static Layout of(const Items& items);

  [[nodiscard]] bool is_one_run() const { return pieces.size() == 1 && pieces[0].is_one_run(); }
  // Returns a layout of the same elements, in one run.
  [[nodiscard]] Layout packed_at(std::int64_t start) const;

  std::vector<Piece> pieces;  // A layout with no bytes has one, which is empty.
  std::int64_t bytes = 0;
  std::string element = "byte";
  std::int64_t itemsize = 1;
};

}  // namespace ms::c
