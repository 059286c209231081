#include "layout.hpp"

#include <numeric>

namespace ms::c {
namespace {

// The core keeps about this many bytes for each piece, so shorter ones are listed as rows.
constexpr std::int64_t kShortPiece = 512;
// A piece takes about as long to begin as this many rows take to copy.
constexpr std::int64_t kRowsPerPiece = 16;

using Pieces = std::vector<Piece>;

// Collects pieces in order. It joins neighbouring runs, and turns a series of short pieces into one
// with rows, so that a million scattered cells cost a word each.
class PieceList {
 public:
  void add(const Pieces& pieces, std::int64_t offset, Repeat repeat) {
    if (pieces.size() == 1 && !pieces[0].rows) return add(repeated(pieces[0], repeat), offset);
    for (std::int64_t index = 0; index < repeat.count; ++index) {
      for (const Piece& piece : pieces) add(piece, offset + index * repeat.stride);
    }
  }

  Pieces take() {
    end_runs();
    return std::move(pieces_);
  }

  static Piece repeated(Piece piece, Repeat repeat) {
    if (repeat.count == 1) return piece;
    if (piece.is_one_run() && repeat.stride == piece.run) {
      piece.run *= repeat.count;
    } else {
      piece.repeats.insert(piece.repeats.begin(), repeat);
    }
    return piece;
  }

 private:
  struct Run {
    std::int64_t address, bytes;
  };

  void add(const Piece& piece, std::int64_t offset) {
    const std::int64_t address = piece.address + offset;
    if (piece.bytes() >= kShortPiece) {
      end_runs();
      pieces_.push_back(piece);
      pieces_.back().address = address;
    } else if (piece.rows) {
      for (const std::int64_t row : *piece.rows) add_runs(address + row, piece.run, {});
    } else {
      add_runs(address, piece.run, piece.repeats);
    }
  }

  void add_runs(std::int64_t address, std::int64_t bytes, std::span<const Repeat> repeats) {
    if (!repeats.empty()) {
      for (std::int64_t index = 0; index < repeats[0].count; ++index) {
        add_runs(address + index * repeats[0].stride, bytes, repeats.subspan(1));
      }
    } else if (!runs_.empty() && runs_.back().address + runs_.back().bytes == address) {
      runs_.back().bytes += bytes;
    } else {
      runs_.push_back({address, bytes});
    }
  }

  // Rows have one length, so the runs are cut to their greatest common divisor.
  void end_runs() {
    std::int64_t unit = 0;
    std::int64_t bytes = 0;
    for (const Run& run : runs_) {
      unit = std::gcd(unit, run.bytes);
      bytes += run.bytes;
    }
    if (runs_.size() > 1 && bytes / unit <= kRowsPerPiece * std::ssize(runs_)) {
      const std::int64_t first = runs_.front().address;
      auto rows = std::make_shared<std::vector<std::int64_t>>();
      rows->reserve(bytes / unit);
      for (const Run& run : runs_) {
        for (std::int64_t at = 0; at < run.bytes; at += unit) {
          rows->push_back(run.address + at - first);
        }
      }
      pieces_.push_back({first, unit, {}, std::move(rows)});
    } else {
      for (const Run& run : runs_) pieces_.push_back({run.address, run.bytes});
    }
    runs_.clear();
  }

  Pieces pieces_;
  std::vector<Run> runs_;  // of the short pieces since the last long one
};

// One strided piece stays one, however often it is repeated.
Pieces repeated(Pieces pieces, Repeat repeat) {
  if (repeat.count == 1) return pieces;
  if (pieces.size() == 1 && !pieces[0].rows) return {PieceList::repeated(pieces[0], repeat)};
  PieceList list;
  list.add(pieces, 0, repeat);
  return list.take();
}

Pieces shifted(Pieces pieces, std::int64_t offset) {
  for (Piece& piece : pieces) piece.address += offset;
  return pieces;
}

Pieces pieces_of(const Datatype& type);

Pieces pieces_of(const Datatype::Block& block) {
  return shifted(repeated(pieces_of(*block.type), {block.count, block.type->extent}), block.offset);
}

Pieces pieces_of(std::span<const Datatype::Block> blocks) {
  if (blocks.size() == 1) return pieces_of(blocks[0]);
  PieceList list;
  const Datatype* last_type = nullptr;
  Pieces inner;
  for (const auto& [offset, count, type] : blocks) {
    if (std::exchange(last_type, type.get()) != type.get()) inner = pieces_of(*type);
    list.add(inner, offset, {count, type->extent});
  }
  return list.take();
}

Pieces pieces_of(const Datatype& type) {
  if (type.blocks.empty()) return {{.run = type.size}};
  Pieces pieces = pieces_of(type.blocks);
  for (auto repeat = type.repeats.rbegin(); repeat != type.repeats.rend(); ++repeat) {
    pieces = repeated(std::move(pieces), *repeat);
  }
  return pieces;
}

}  // namespace

std::int64_t Piece::bytes() const {
  std::int64_t total = rows ? run * std::ssize(*rows) : run;
  for (const Repeat& repeat : repeats) total *= repeat.count;
  return total;
}

Piece Piece::packed_at(std::int64_t start) const {
  Piece packed{start, run, repeats};
  if (rows) packed.repeats = {{std::ssize(*rows), run}};
  std::int64_t stride = run;
  for (auto repeat = packed.repeats.rbegin(); repeat != packed.repeats.rend(); ++repeat) {
    repeat->stride = stride;
    stride *= repeat->count;
  }
  return packed;
}

Layout Layout::of(const Items& items) {
  if (items.bytes() == 0) return {.pieces = {{.address = items.address}}};
  return {pieces_of(Datatype::Block{items.address, items.count, items.type}), items.bytes(),
          items.type->element, items.type->itemsize};
}

Layout Layout::packed_at(std::int64_t start) const {
  return {{{start, bytes}}, bytes, element, itemsize};
}

}  // namespace ms::c
