#include "base/copy.hpp"

#include <span>

#include "base/codec/host.hpp"
#include "base/error.hpp"

namespace ms {
namespace {

using Move = Copy::Move;

void walk_all(const Move& move, std::span<const Axis> axes, std::byte* to, const std::byte* from) {
  if (axes.size() <= 1) {
    move.kernel(to, from, move.run, axes.empty() ? Axis{} : axes.front());
    return;
  }
  const Axis axis = axes.front();
  for (std::int64_t index = 0; index < axis.count; ++index) {
    walk_all(move, axes.subspan(1), to + index * axis.to_stride, from + index * axis.from_stride);
  }
}

void walk_twins(const Move& move, std::span<const Axis> axes, std::byte* to,
                const std::byte* from) {
  const Axis axis = axes.front();
  if (axes.size() == 1) return move.twin_kernel(to, from, axis, move.twin);
  for (std::int64_t index = 0; index < axis.count; ++index) {
    walk_twins(move, axes.subspan(1), to + index * axis.to_stride, from + index * axis.from_stride);
  }
}

void find_twin(std::span<Move> earlier, Move& move) {
  constexpr std::size_t kReach = 32;  // A field's regions are appended close together.
  if (move.axes.empty() || move.rows || twin_kernel(move.run) == nullptr) return;
  for (Move& other : earlier.last(std::min(kReach, earlier.size()))) {
    if (other.follows_twin || other.twin_kernel != nullptr || other.rows) continue;
    if (other.run != move.run || other.axes != move.axes) continue;
    other.twin_kernel = twin_kernel(move.run);
    other.twin = {move.to - other.to, move.from - other.from};
    move.follows_twin = true;
    return;
  }
}

// Copies bytes [begin, end) of the `bytes` that lie under `axes`.
void walk_part(const Move& move, std::span<const Axis> axes, std::byte* to, const std::byte* from,
               std::size_t bytes, std::size_t begin, std::size_t end) {
  if (axes.empty()) {
    copy_bytes(to + begin, from + begin, end - begin);
    return;
  }
  const Axis axis = axes.front();
  const std::size_t slab = bytes / static_cast<std::size_t>(axis.count);
  while (begin < end) {
    const auto index = static_cast<std::int64_t>(begin / slab);
    const std::size_t skip = begin % slab;
    std::byte* slab_to = to + index * axis.to_stride;
    const std::byte* slab_from = from + index * axis.from_stride;
    const std::size_t whole_slabs = skip == 0 ? (end - begin) / slab : 0;
    if (whole_slabs > 0 && axes.size() == 1) {
      move.kernel(slab_to, slab_from, move.run,
                  {static_cast<std::int64_t>(whole_slabs), axis.to_stride, axis.from_stride});
      begin += whole_slabs * slab;
    } else if (whole_slabs > 0) {
      walk_all(move, axes.subspan(1), slab_to, slab_from);
      begin += slab;
    } else {
      const std::size_t taken = std::min(slab - skip, end - begin);
      walk_part(move, axes.subspan(1), slab_to, slab_from, slab, skip, skip + taken);
      begin += taken;
    }
  }
}

// `rows` is a copy, so that the compiler can see that the stores leave it alone.
template <std::size_t Run>
void copy_listed(const Rows rows, std::int64_t first, std::int64_t last, std::byte* to,
                 const std::byte* from) {
  for (std::int64_t index = first; index < last; ++index) {
    std::memcpy(to + rows[index].to, from + rows[index].from, Run);
  }
}

void walk_rows(const Move& move, const Rows& rows, std::int64_t first, std::int64_t last,
               std::byte* to, const std::byte* from) {
  if (move.axes.empty() && !move.reduction) {
    if (move.run == 4) return copy_listed<4>(rows, first, last, to, from);
    if (move.run == 8) return copy_listed<8>(rows, first, last, to, from);
  }
  for (std::int64_t index = first; index < last; ++index) {
    walk_all(move, move.axes, to + rows[index].to, from + rows[index].from);
  }
}

void walk_part_of_rows(const Move& move, const Rows& rows, std::byte* to, const std::byte* from,
                       std::size_t begin, std::size_t end) {
  const std::size_t slab = move.bytes / rows.count;
  while (begin < end) {
    const std::size_t skip = begin % slab;
    const auto index = static_cast<std::int64_t>(begin / slab);
    if (const std::size_t whole = skip == 0 ? (end - begin) / slab : 0; whole > 0) {
      walk_rows(move, rows, index, index + static_cast<std::int64_t>(whole), to, from);
      begin += whole * slab;
    } else {
      const Row row = rows[index];
      const std::size_t taken = std::min(slab - skip, end - begin);
      walk_part(move, move.axes, to + row.to, from + row.from, slab, skip, skip + taken);
      begin += taken;
    }
  }
}

void fold_part(const Move& move, const Fold& fold, Shift shift, std::size_t begin,
               std::size_t end) {
  const std::size_t size = fold.size(fold.is_source_wide);
  fold.run(move.to + shift.to, move.with, move.from + shift.from, begin / size, end / size);
}

std::optional<Rows> list_rows(const Region& to, const Region& from) {
  if (to.rows.empty() && from.rows.empty()) return std::nullopt;
  const auto list = [](const Region& region) {
    return region.rows.empty() ? nullptr : region.rows.data();
  };
  return Rows{list(to), list(from), to.strides[0], from.strides[0], to.shape[0]};
}

void merge_axes(Move& move, const Region& to, const Region& from) {
  move.run = static_cast<std::size_t>(to.itemsize);
  for (std::size_t index = to.shape.size(); index-- > (move.rows ? 1 : 0);) {
    const Axis axis{to.shape[index], to.strides[index], from.strides[index]};
    if (axis.count == 1) continue;
    const Axis inner =
        move.axes.empty() ? Axis{static_cast<std::int64_t>(move.run), 1, 1} : move.axes.back();
    const bool continues_inner = axis.to_stride == inner.count * inner.to_stride &&
                                 axis.from_stride == inner.count * inner.from_stride;
    if (!continues_inner) {
      move.axes.push_back(axis);
    } else if (move.axes.empty()) {
      move.run *= static_cast<std::size_t>(axis.count);
    } else {
      move.axes.back().count *= axis.count;
    }
  }
  std::reverse(move.axes.begin(), move.axes.end());
}

}  // namespace

std::vector<Row> Rows::all() const {
  std::vector<Row> rows(count);
  for (std::int64_t index = 0; index < count; ++index) rows[index] = (*this)[index];
  return rows;
}

void Copy::append(const Region& to, const Region& from, std::optional<Reduction> reduction) {
  if (to.shape != from.shape || to.itemsize != from.itemsize) {
    throw Error(MS_ERR_USAGE, "the two sides of a copy differ in shape or element size");
  }
  if (to.bytes() == 0) return;
  Move move;
  move.to = to.base;
  move.from = from.base;
  move.bytes = to.bytes();
  move.rows = list_rows(to, from);
  merge_axes(move, to, from);
  move.reduction = reduction;
  move.kernel = reduction ? reduction->kernel : copy_kernel(move.run);
  move.is_one_memcpy = !reduction && !move.rows && move.axes.empty();
  reduces_ |= reduction.has_value();
  if (!reduces_) find_twin(moves_, move);
  add(std::move(move));
}

void Copy::append(std::byte* to, const std::byte* from, std::size_t bytes, std::optional<Fold> fold,
                  const std::byte* with) {
  if (bytes == 0) return;
  add({.to = to,
       .from = from,
       .bytes = bytes,
       .run = bytes,
       .fold = fold,
       .with = with,
       .is_one_memcpy = !fold});
}

void Copy::append(const ms_coding& coding) {
  add({.bytes = coding_bytes(coding), .coding = std::make_shared<ms_coding>(coding)});
}

void Copy::add(Move move) {
  move.offset = bytes_;
  bytes_ += move.bytes;
  moves_.push_back(std::move(move));
}

void Copy::run_strided(const Move& move, Shift shift) {
  if (move.fold) return fold_part(move, *move.fold, shift, 0, move.bytes);
  if (move.rows)
    return walk_rows(move, *move.rows, 0, move.rows->count, move.to + shift.to,
                     move.from + shift.from);
  if (move.coding) return run_coding(*move.coding, 0, move.bytes);
  const auto walk = move.twin_kernel != nullptr ? walk_twins : walk_all;
  walk(move, move.axes, move.to + shift.to, move.from + shift.from);
}

bool Copy::is_bulk() const {
  constexpr std::size_t kLongRun = 256;
  std::size_t in_long_runs = 0;
  for (const Move& move : moves_) {
    if (move.is_one_memcpy && move.bytes >= kLongRun) in_long_runs += move.bytes;
  }
  return !reduces_ && in_long_runs >= bytes_ - bytes_ / 4;
}

void Copy::run_part(std::size_t begin, std::size_t end, Shift shift, BulkCopy bulk) const {
  const auto is_before = [begin](const Move& move) { return move.offset + move.bytes <= begin; };
  for (const Move& move :
       std::span(std::partition_point(moves_.begin(), moves_.end(), is_before), moves_.end())) {
    if (move.offset >= end) return;
    const std::size_t first = begin - std::min(begin, move.offset);
    const std::size_t last = std::min(end - move.offset, move.bytes);
    if (move.fold) {
      fold_part(move, *move.fold, shift, first, last);
    } else if (bulk != nullptr && move.is_one_memcpy) {
      bulk(move.to + shift.to + first, move.from + shift.from + first, last - first);
    } else if (move.coding) {
      run_coding(*move.coding, first, last);
    } else if (move.rows) {
      walk_part_of_rows(move, *move.rows, move.to + shift.to, move.from + shift.from, first, last);
    } else {
      walk_part(move, move.axes, move.to + shift.to, move.from + shift.from, move.bytes, first,
                last);
    }
  }
}

}  // namespace ms
