// A list of copies and reductions between strided arrays, planned so that a run allocates nothing.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "base/bulk_copier.hpp"
#include "base/codec/coding.h"
#include "base/fold.hpp"
#include "base/region.hpp"
#include "base/rows.hpp"

namespace ms {

// The byte offsets of one indexed row (Region::rows) in the target and in the source.
struct Row {
  std::int64_t to = 0;
  std::int64_t from = 0;
};

// The indexed rows of a copy. A side with no list takes its rows in order.
struct Rows {
  const std::int64_t* to = nullptr;
  const std::int64_t* from = nullptr;
  std::int64_t to_stride = 0;
  std::int64_t from_stride = 0;
  std::int64_t count = 0;

  Row operator[](std::int64_t index) const {
    return {(to != nullptr ? to[index] : index) * to_stride,
            (from != nullptr ? from[index] : index) * from_stride};
  }

  [[nodiscard]] std::vector<Row> all() const;
};

class Copy {
 public:
  // Copies one strided array onto another of the same shape. Axes are merged wherever possible.
  struct Move {
    std::byte* to = nullptr;
    const std::byte* from = nullptr;
    std::size_t offset = 0;    // where the move begins in the whole copy
    std::size_t bytes = 0;     // of the source
    std::size_t run = 0;       // bytes that are contiguous on both sides
    std::vector<Axis> axes;    // outermost first
    std::optional<Rows> rows;  // If set, `run` and `axes` describe one row.
    std::optional<Reduction> reduction;
    std::optional<Fold> fold;  // A move with a fold has no axes.
    const std::byte* with = nullptr;
    RowKernel kernel = nullptr;
    bool is_one_memcpy = false;

    // The two opposite faces across a block's last axis have their cells in the same cache lines.
    // Such moves are twins, and run() copies both in one sweep.
    TwinKernel twin_kernel = nullptr;
    Shift twin;
    bool follows_twin = false;

    std::shared_ptr<const ms_coding> coding;  // A codec step, whose work `bytes` measures.
  };

  void append(const Region& to, const Region& from, std::optional<Reduction> reduction = {});
  void append(std::byte* to, const std::byte* from, std::size_t bytes,
              std::optional<Fold> fold = {}, const std::byte* with = nullptr);
  void append(const ms_coding& coding);

  [[nodiscard]] const std::vector<Move>& moves() const { return moves_; }
  [[nodiscard]] bool reduces() const { return reduces_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  // Whether at least three quarters of the bytes are in plain runs long enough for a BulkCopy.
  [[nodiscard]] bool is_bulk() const;

  void run(Shift shift) const {
    for (const Move& move : moves_) {
      if (move.is_one_memcpy) {
        copy_bytes(move.to + shift.to, move.from + shift.from, move.bytes);
      } else if (!move.follows_twin) {
        run_strided(move, shift);
      }
    }
    if (reduces_) Reduction::finish();
  }

  // Copies bytes [begin, end), counted along the moves in C order. Plain runs use `bulk`, if given.
  // It does not support moves that have a `reduction`.
  void run_part(std::size_t begin, std::size_t end, Shift shift, BulkCopy bulk = nullptr) const;

 private:
  static void run_strided(const Move& move, Shift shift);
  void add(Move move);

  std::vector<Move> moves_;
  std::size_t bytes_ = 0;
  bool reduces_ = false;
};

}  // namespace ms
