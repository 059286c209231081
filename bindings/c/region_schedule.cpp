#include "region_schedule.hpp"

#include <algorithm>

#include "memory.hpp"

namespace ms::c {
namespace {

bool have_same_shape(const Piece& one, const Piece& other) {
  return one.run == other.run &&
         std::ranges::equal(one.packed_at(0).repeats, other.packed_at(0).repeats, {},
                            &Repeat::count, &Repeat::count);
}

}  // namespace

void RegionSchedule::add_message(ms_step step, const Layout& layout) {
  const bool is_send = step.kind == MS_STEP_SEND;
  step.round = round_;
  (is_send ? step.source_buffer : step.target_buffer) = MS_REGION;
  for (const Piece& piece : layout.pieces) {
    (is_send ? step.source : step.target) =
        add_region(piece, layout.itemsize, layout.element.c_str());
    steps_.push_back(step);
    step.flags |= MS_JOINS;
  }
}

bool RegionSchedule::add_copy(const Layout& to, const Layout& from) {
  const bool is_typed = to.element != "byte" && from.element != "byte";
  if (to.bytes != from.bytes || (is_typed && to.element != from.element)) return false;
  if (to.bytes == 0) return true;
  if (to.is_one_run() || from.is_one_run()) {
    const bool packs = to.is_one_run();
    std::int64_t next = (packs ? to : from).pieces[0].address;
    for (const Piece& piece : (packs ? from : to).pieces) {
      const Piece packed = piece.packed_at(next);
      add_copy(packs ? packed : piece, packs ? piece : packed);
      next += piece.bytes();
    }
    return true;
  }
  if (!std::ranges::equal(to.pieces, from.pieces, have_same_shape)) return false;
  for (std::size_t index = 0; index < to.pieces.size(); ++index) {
    add_copy(to.pieces[index], from.pieces[index]);
  }
  return true;
}

ms_schedule RegionSchedule::schedule() const {
  return {steps_.data(), steps_.size(), regions_.data(), regions_.size()};
}

void RegionSchedule::add_copy(const Piece& to, const Piece& from) {
  steps_.push_back({.target = add_region(to, 1, "byte"),
                    .source = add_region(from, 1, "byte"),
                    .round = round_,
                    .kind = MS_STEP_COPY,
                    .target_buffer = MS_REGION,
                    .source_buffer = MS_REGION});
}

std::int64_t RegionSchedule::add_region(const Piece& piece, std::int64_t itemsize,
                                        const char* element) {
  std::vector<Repeat> axes = piece.repeats;
  if (piece.rows) axes = {{std::ssize(*piece.rows), 1}};  // The rows are offsets in bytes.
  axes.push_back({piece.run / itemsize, itemsize});
  std::vector<std::int64_t>& numbers = numbers_.emplace_back();
  numbers.reserve(2 * axes.size());
  for (const Repeat& axis : axes) numbers.push_back(axis.count);
  for (const Repeat& axis : axes) numbers.push_back(axis.stride);
  regions_.push_back({.base = pointer_to(piece.address),
                      .itemsize = itemsize,
                      .ndim = axes.size(),
                      .shape = numbers.data(),
                      .strides = numbers.data() + axes.size(),
                      .rows = piece.rows ? piece.rows->data() : nullptr,
                      .element = element});
  return std::ssize(regions_) - 1;
}

}  // namespace ms::c
