#include "stream/gpu/table_writer.hpp"

#include <utility>

#include "base/pages.hpp"

namespace ms::gpu {
namespace {

namespace device = ms_device;

constexpr std::uint64_t kWidestUnit = 16;
// A chunk gives each thread only a few loads, so that small messages also spread over blocks.
constexpr std::uint64_t kUnitsPerChunk = 2048;
constexpr std::uint64_t kMostChunks = 1024;

// The device numbers its operations from 1, after kCopy.
device::Op on_device(ms::Op op) { return static_cast<device::Op>(static_cast<int>(op) + 1); }

// The widest access that every address, stride and bound of the move is aligned to.
std::uint32_t unit_of(const device::Move& lowered, const Copy::Move& move, const Lane& lane) {
  std::uint64_t bits = kWidestUnit | reinterpret_cast<std::uintptr_t>(lowered.to) |
                       reinterpret_cast<std::uintptr_t>(lowered.from) | move.run;
  for (const Axis& axis : move.axes) bits |= axis.to_stride | axis.from_stride;
  if (move.rows) {
    for (const Row& row : move.rows->all()) bits |= row.to | row.from;
  }
  if (!lane.copy.reduces() && !move.fold) bits |= lowered.offset;
  if (lane.bytes < lane.copy.bytes()) bits |= lane.bytes;
  if (lane.slots.count > 1) bits |= lane.slots.stride;
  return static_cast<std::uint32_t>(bits & -bits);
}

device::Axis axis_of(std::uint64_t count, std::int64_t to_stride, std::int64_t from_stride) {
  return {count, ~std::uint64_t{0} / count, to_stride, from_stride};
}

std::uint64_t chunk_bytes_for(const device::Move& largest, std::uint64_t piece_bytes) {
  std::uint64_t least = largest.unit * kUnitsPerChunk;
  if (largest.is_fold != 0) least = kWidestUnit * kUnitsPerChunk / (largest.terms > 2 ? 4 : 1);
  return std::max(least, round_up(piece_bytes / kMostChunks, 4096));
}

void check_alignment(std::uint64_t bits, std::size_t alignment) {
  if (bits % alignment == 0) return;
  throw Error(MS_ERR_USAGE, "a GPU can reduce only an array whose elements are aligned");
}

void describe_fold(device::Move& lowered, const Fold& fold, const std::byte* with) {
  lowered.op = on_device(fold.op);
  lowered.element = static_cast<device::Element>(fold.element);
  lowered.is_fold = 1;
  lowered.divisor = static_cast<device::u32>(fold.divisor);
  lowered.terms = static_cast<device::u32>(fold.terms);
  lowered.element_size = static_cast<device::u32>(size_of(fold.element));
  const bool is_plain = fold.is_plain(with != nullptr);
  lowered.wide_size = is_plain ? lowered.element_size : static_cast<device::u32>(fold.wide_size);
  lowered.headroom = is_plain ? 0 : fold.headroom;
  lowered.is_extended = !is_plain && fold.multiplies_floats();
  lowered.is_target_wide = fold.is_target_wide;
  lowered.is_with_wide = fold.is_with_wide;
  lowered.is_source_wide = fold.is_source_wide;
  lowered.with = reinterpret_cast<const char*>(with);
  check_alignment(lowered.unit | reinterpret_cast<std::uintptr_t>(with),
                  alignment_of(fold.element));
}

}  // namespace

std::size_t TableWriter::bytes_for(const Rounds& rounds) {
  std::size_t bytes = round_up(4 * rounds.ends.size(), 8);
  for (const Lane& lane : rounds.lanes) {
    bytes += sizeof(device::Lane);
    for (const Copy::Move& move : lane.copy.moves()) {
      bytes += sizeof(device::Move) + (move.rows ? move.rows->count * sizeof(device::Row) : 0);
      if (move.coding) bytes += sizeof(ms_coding);
    }
  }
  return bytes;
}

std::uint64_t TableWriter::blocks_for(std::size_t bytes) {
  return 1 + bytes / (kWidestUnit * kUnitsPerChunk);
}

template <class T>
T* TableWriter::append(const std::vector<T>& items) {
  if (items.empty()) return nullptr;
  const std::size_t at = used_;
  std::memcpy(on_host_ + at, items.data(), items.size() * sizeof(T));
  used_ += round_up(items.size() * sizeof(T), 8);
  return reinterpret_cast<T*>(on_device_ + at);
}

device::RoundTables TableWriter::write(const Rounds& rounds, const WordTable& words) {
  std::vector<device::Lane> lanes;
  lanes.reserve(rounds.lanes.size());
  for (const Lane& lane : rounds.lanes) lanes.push_back(lower(lane, words.of_lane(lanes.size())));

  device::RoundTables course{};
  course.moves = append(moves_);
  for (device::Lane& lane : lanes) {
    lane.moves =
        course.moves + std::exchange(course.move_count, course.move_count + lane.move_count);
  }
  course.lanes = append(lanes);
  course.lane_count = static_cast<device::u32>(lanes.size());
  course.round_ends = append(std::vector<device::u32>(rounds.ends.begin(), rounds.ends.end()));
  course.round_count = static_cast<device::u32>(rounds.ends.size());
  return course;
}

std::ptrdiff_t TableWriter::shift_of(const void* address) const {
  const auto after = pins_.upper_bound(static_cast<const std::byte*>(address));
  return after == pins_.begin() ? 0 : std::prev(after)->second.shift_of(address).value_or(0);
}

device::u64* TableWriter::mapped(const std::uint64_t* word) const {
  auto* host = reinterpret_cast<char*>(const_cast<std::uint64_t*>(word));
  return reinterpret_cast<device::u64*>(host + shift_of(word));
}

device::Flag TableWriter::lower(const Signal& signal) const {
  using device::Flag;
  const auto kind = signal.is_doorbell ? Flag::kDoorbell : Flag::kCounter;
  return {mapped(signal.flag), signal.slot_stride, 0, signal.is_packet ? Flag::kInPacket : kind};
}

device::Flag TableWriter::lower(const Gate& gate) const {
  using device::Flag;
  return {mapped(gate.flag), gate.slot_stride, gate.lag,
          gate.is_packet ? Flag::kInPacket : Flag::kCounter};
}

device::Move TableWriter::lower(const Copy::Move& move, const Lane& lane) {
  if (move.axes.size() > device::kMostAxes) {
    throw Error(MS_ERR_USAGE, "a GPU buffer may have at most ", device::kMostAxes,
                " axes that are not contiguous, not ", move.axes.size());
  }
  // The mappings are looked up by the first move, as a later one may point past the staging slots.
  const Copy::Move& first = lane.copy.moves().front();
  device::Move lowered{};
  lowered.to = reinterpret_cast<char*>(move.to) + shift_of(first.to);
  lowered.from = reinterpret_cast<const char*>(move.from) + shift_of(first.from);
  lowered.offset = move.offset;
  lowered.bytes = move.bytes;
  if (move.rows) {
    std::vector<device::Row> rows;
    for (const Row& row : move.rows->all()) rows.push_back({row.to, row.from});
    lowered.rows = append(rows);
  }
  lowered.unit = unit_of(lowered, move, lane);
  if (const auto& reduction = move.reduction) {
    lowered.op = on_device(reduction->op);
    lowered.element = static_cast<device::Element>(reduction->element);
    check_alignment(lowered.unit, alignment_of(reduction->element));
    lowered.unit = std::max<device::u32>(lowered.unit, size_of(reduction->element));
  }
  if (move.run > lowered.unit) {
    lowered.axes[lowered.axis_count++] =
        axis_of(move.run / lowered.unit, lowered.unit, lowered.unit);
  }
  for (auto axis = move.axes.rbegin(); axis != move.axes.rend(); ++axis) {
    lowered.axes[lowered.axis_count++] = axis_of(axis->count, axis->to_stride, axis->from_stride);
  }
  if (move.fold) describe_fold(lowered, *move.fold, move.with);
  if (move.coding) {
    ms_coding coding = *move.coding;
    coding.alarm = mapped(reinterpret_cast<std::uint64_t*>(coding.alarm));
    lowered.coding = append(std::vector{coding});
  }
  return lowered;
}

device::Lane TableWriter::lower(const Lane& lane, const WordTable::Span& words) {
  device::Lane lowered{};
  lowered.open = lower(lane.open);
  lowered.gate = lower(lane.gate);
  lowered.signal = lower(lane.signal);
  lowered.close = lower(lane.close);
  lowered.length = mapped(lane.length);
  lowered.intent = mapped(lane.intent);
  lowered.revocable_gate = mapped(lane.revocation.gate);
  lowered.peer_intent = mapped(lane.revocation.intent);
  lowered.alarm = mapped(lane.alarm);
  if (lane.alarm != nullptr) lowered.early = lower(lane.early);
  lowered.early_pieces = lane.early_pieces;
  lowered.closes_at_wait = lane.closes_at_wait ? 1 : 0;
  lowered.channel = lane.channel;
  lowered.is_piped = lane.is_piped ? 1 : 0;
  lowered.slots = lane.slots.count;
  lowered.slot_stride = lane.slots.stride;
  lowered.stages_target = lane.staging == Lane::Staging::kTarget ? 1 : 0;
  lowered.stages_source = lane.staging == Lane::Staging::kSource ? 1 : 0;
  lowered.words = words.first;
  lowered.word_count = words.count;
  lowered.receives_words = words.are_received ? 1 : 0;
  lowered.is_ordered = lane.copy.reduces() ? 1 : 0;
  lowered.bytes = lane.bytes;
  lowered.pieces = lane.pieces;
  lowered.piece_bytes = lane.pieces > 1 ? lane.piece_bytes : lane.bytes;

  device::Move largest{.unit = 1};
  if (words.count == 0 || folds(lane)) {
    for (const Copy::Move& move : lane.copy.moves()) {
      moves_.push_back(lower(move, lane));
      if (move.bytes > largest.bytes) largest = moves_.back();
      ++lowered.move_count;
    }
  }
  cut_into_chunks(lowered, largest);
  blocks_ += lowered.chunks;
  return lowered;
}

void TableWriter::cut_into_chunks(device::Lane& lane, const device::Move& largest) {
  if (lane.bytes == 0 && lane.word_count == 0) return;
  // Sharing a move among blocks costs a few microseconds, in which one block copies a whole chunk.
  const bool has_short_moves = lane.bytes <= lane.move_count * kWidestUnit * kUnitsPerChunk;
  if (lane.word_count > 0 || (lane.is_ordered != 0 && has_short_moves)) {
    lane.chunks = 1;
    lane.chunk_bytes = lane.bytes;
    return;
  }
  if (lane.is_ordered != 0) {
    lane.has_piece_per_move = 1;
    lane.pieces = lane.move_count;
    lane.piece_bytes = largest.bytes;
  }
  lane.chunk_bytes = chunk_bytes_for(largest, lane.piece_bytes);
  lane.chunks = round_up(lane.piece_bytes, lane.chunk_bytes) / lane.chunk_bytes;
}

}  // namespace ms::gpu
