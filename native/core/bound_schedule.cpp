#include "core/bound_schedule.hpp"

#include <algorithm>
#include <limits>

namespace ms {
namespace {

// Up to here a second copy costs less than a handshake.
constexpr std::size_t kLargestEager = std::size_t{4} << 10;
constexpr std::size_t kSmallestStriped = std::size_t{64} << 10;

constexpr std::size_t kLargestMessage = std::size_t{1} << 40;

Error too_large() { return Error(MS_ERR_USAGE, "a message may have at most 1 TiB"); }

Region to_region(const ms_region& region) {
  auto bytes = static_cast<double>(region.itemsize);  // which cannot overflow
  for (const std::int64_t extent : std::span(region.shape, region.ndim))
    bytes *= static_cast<double>(extent);
  if (bytes > kLargestMessage) throw too_large();
  if (region.itemsize <= 0) throw Error(MS_ERR_USAGE, "an element must have at least one byte");
  return {static_cast<std::byte*>(region.base),
          region.itemsize,
          {region.shape, region.shape + region.ndim},
          {region.strides, region.strides + region.ndim},
          {region.rows, region.rows + (region.rows != nullptr ? region.shape[0] : 0)}};
}

std::size_t element_size(const ms_flat& flat, bool is_wide) {
  return is_wide && flat.wide_itemsize != 0 ? flat.wide_itemsize : flat.itemsize;
}

std::byte* locate(const ms_flat& flat, std::uint8_t buffer, std::int64_t first,
                  std::int64_t count) {
  if (buffer == MS_NO_BUFFER || buffer > MS_WIDE || first < 0 || count < 0 ||
      count > flat.lengths[buffer] - first) {
    if (count == 0) return nullptr;
    throw Error(MS_ERR_USAGE, "a step names ", count, " elements from ", first,
                ", which are not in its buffer");
  }
  return static_cast<std::byte*>(flat.buffers[buffer]) +
         first * element_size(flat, buffer == MS_WIDE);
}

Payload::Run source_of(const ms_flat& flat, const ms_flat_step& step) {
  return {locate(flat, step.source_buffer, step.source, step.count),
          static_cast<std::size_t>(step.count), element_size(flat, step.source_buffer == MS_WIDE)};
}

Fold fold_of(const ms_flat& flat, const ms_flat_step& step, bool is_source_wide) {
  return {flat.op,
          reducible(flat.element, flat.op),
          element_size(flat, true),
          flat.headroom,
          step.target_buffer == MS_WIDE,
          step.with_buffer == MS_WIDE,
          is_source_wide,
          (step.flags & MS_FINAL) != 0 ? flat.divisor : 0};
}

Payload::Run target_of(const ms_flat& flat, const ms_flat_step& step, bool is_source_wide) {
  if (step.target_buffer == MS_INPUT) throw Error(MS_ERR_USAGE, "a step writes the send buffer");
  Payload::Run run{locate(flat, step.target_buffer, step.target, step.count),
                   static_cast<std::size_t>(step.count), element_size(flat, is_source_wide)};
  const bool finishes = (step.flags & MS_FINAL) != 0 && (flat.divisor != 0 || is_logical(flat.op));
  const bool converts =
      is_source_wide != (step.target_buffer == MS_WIDE) &&
      (flat.headroom != 0 || element_size(flat, true) != element_size(flat, false));
  if (step.with_buffer != MS_NO_BUFFER) {
    run.with = locate(flat, step.with_buffer, step.with, step.count);
  } else if (!finishes && !converts) {
    return run;
  }
  run.fold = fold_of(flat, step, is_source_wide);
  return run;
}

void add_copy(Copy& local, const ms_flat& flat, const ms_flat_step& step) {
  const Payload::Run from = source_of(flat, step);
  Payload::Run to = target_of(flat, step, step.source_buffer == MS_WIDE);
  if (step.terms > 1) {
    locate(flat, step.source_buffer, step.source, step.terms * step.count);
    to.fold = fold_of(flat, step, step.source_buffer == MS_WIDE);
    to.fold->terms = step.terms;
    to.fold->term_bytes = from.count * from.size;
  }
  if (to.address == from.address && !to.fold) return;
  local.append(to.address, from.address, from.count * from.size, to.fold, to.with);
}

void add_fold(Copy& local, const ms_step& step, const Region& to, const Region& from) {
  const auto terms = static_cast<int>(from.shape.at(0));
  Fold fold = Fold::of(step.op, reducible(step.element, step.op), terms);
  fold.terms = terms;
  fold.term_bytes = to.bytes();
  local.append(to.base, from.base, to.bytes(), fold);
}

BoundSchedule::Library to_library(const ms_flat& flat, ms_flat_step step) {
  if (flat.library == nullptr) throw Error(MS_ERR_USAGE, "a library step has no call");
  BoundSchedule::Library library{*flat.library, {}, {}};
  step.count = library.call.source_length;
  library.source.add(source_of(flat, step));
  step.count = library.call.target_length;
  library.target.add(target_of(flat, step, step.target_buffer == MS_WIDE));
  return library;
}

}  // namespace

void BoundSchedule::add(Transfer transfer) {
  if (transfer.key.peer < 0 || transfer.key.peer >= ranks_) {
    throw Error(MS_ERR_USAGE, "rank ", transfer.key.peer, " is not in the communicator");
  }
  if (transfer.payload.bytes() > kLargestMessage) throw too_large();
  Round& round = rounds.back();
  (transfer.key.direction == Direction::kSend ? round.sends : round.receives)
      .push_back(std::move(transfer));
}

void BoundSchedule::add(std::span<const ms_step> steps) {
  for (const ms_step& step : steps) {
    if (&step == steps.data() || step.round != (&step)[-1].round) rounds.emplace_back();
    const std::span regions(step.regions, step.region_count);
    if (step.kind != MS_STEP_SEND && step.kind != MS_STEP_RECV) {
      if (regions.size() != 2) throw Error(MS_ERR_USAGE, "a copy needs a target and a source");
      if (step.kind == MS_STEP_FOLD) {
        add_fold(rounds.back().local, step, to_region(regions[0]), to_region(regions[1]));
        continue;
      }
      std::optional<Reduction> reduction;
      if (step.kind == MS_STEP_REDUCE) reduction = Reduction::of(step.op, step.element);
      rounds.back().local.append(to_region(regions[0]), to_region(regions[1]), reduction);
      continue;
    }
    const Direction direction = step.kind == MS_STEP_SEND ? Direction::kSend : Direction::kReceive;
    Transfer transfer{key(step.peer, step.tag, direction), step.mode, step.element, {}};
    for (const ms_region& region : regions) transfer.payload.add(to_region(region));
    add(std::move(transfer));
  }
}

void BoundSchedule::add(const ms_flat& flat, bool only_declares) {
  const std::span steps(flat.steps, flat.step_count);
  std::span codings(flat.codings, flat.coding_count);
  for (auto step = steps.begin(); step != steps.end();) {
    if (step == steps.begin() || step->round != step[-1].round) {
      codings = add_before(step->round, codings);
      rounds.emplace_back();
    }
    auto next = step + 1;
    if (step->kind == MS_FLAT_COPY) {
      add_copy(rounds.back().local, flat, *step);
    } else if (step->kind == MS_FLAT_LIBRARY) {
      rounds.back().library = to_library(flat, *step);
    } else {
      next = std::find_if(next, steps.end(), [](auto& row) { return (row.flags & MS_JOINS) == 0; });
      add(flat, {step, next}, only_declares);
    }
    step = next;
  }
  add_before(std::numeric_limits<std::uint32_t>::max(), codings);
}

std::span<const ms_coding> BoundSchedule::add_before(std::uint32_t round,
                                                     std::span<const ms_coding> codings) {
  std::size_t at = 0;
  for (; at < codings.size() && codings[at].round < round; ++at) {
    if (at == 0 || codings[at].round != codings[at - 1].round) rounds.emplace_back();
    rounds.back().local.append(codings[at]);
  }
  return codings.subspan(at);
}

void BoundSchedule::add(const ms_flat& flat, std::span<const ms_flat_step> message,
                        bool only_declares) {
  const ms_flat_step& head = message.front();
  const bool is_send = head.kind == MS_FLAT_SEND;
  const Direction direction = is_send ? Direction::kSend : Direction::kReceive;
  Transfer transfer{key(head.peer, head.tag, direction), MS_MODE_STANDARD, flat.element, {}};
  for (const ms_flat_step& row : message) {
    const auto count = static_cast<std::size_t>(row.count);
    transfer.payload.add(only_declares ? Payload::Run{nullptr, count, element_size(flat, false)}
                         : is_send     ? source_of(flat, row)
                                       : target_of(flat, row, (head.flags & MS_WIDE_WIRE) != 0));
  }
  const std::size_t bytes = transfer.payload.bytes();
  if ((head.flags & MS_PIPED) == 0) {
    // No sender can get two starts ahead, which is all that two private buffers need.
    if (flat.is_synchronizing != 0 && bytes <= kLargestEager) transfer.mode = MS_MODE_ALTERNATING;
    return add(std::move(transfer));
  }

  if (bytes == 0) return;
  transfer.key.tag = -1 - 2 * head.tag;
  const bool is_short = bytes < kSmallestStriped || transfer.payload.count() < 2;
  if ((head.flags & MS_STRIPED) == 0 || (is_short && !only_declares)) {
    return add(std::move(transfer));
  }
  Transfer second = transfer;
  --second.key.tag;
  if (!only_declares) std::tie(transfer.payload, second.payload) = transfer.payload.halves();
  add(std::move(transfer));
  add(std::move(second));
}

}  // namespace ms
