#include "stream/gpu/image.hpp"

#include <algorithm>
#include <cstring>

#include "stream/gpu/kernel.hpp"

namespace ms::gpu {
namespace {

namespace device = ms_device;

constexpr std::uint64_t kWidestUnit = 16;
// What one block takes at a time: a few loads for each thread, so that small messages spread too.
constexpr std::uint64_t kUnitsPerChunk = 2048;
constexpr std::uint64_t kMostChunks = 1024;

static_assert(static_cast<int>(Element::kComplex128) == device::kC128);
static_assert(MS_OP_MAX + 1 == device::kMax);

std::size_t table_bytes(const Program& program) {
  std::size_t bytes = sizeof(device::Request) + round_up(4 * program.round_ends.size(), 8);
  for (const Lane& lane : program.lanes) {
    bytes += sizeof(device::Lane);
    for (const Copy::Move& move : lane.copy.moves()) {
      bytes += sizeof(device::Move) + (move.rows ? move.rows->size() * sizeof(device::Row) : 0);
    }
  }
  return bytes;
}

// The widest access that every address, stride and bound of the move is aligned to.
std::uint32_t unit_of(const device::Move& lowered, const Copy::Move& move, const Lane& lane) {
  std::uint64_t bits = kWidestUnit | reinterpret_cast<std::uintptr_t>(lowered.to) |
                       reinterpret_cast<std::uintptr_t>(lowered.from) | move.run;
  for (const Axis& axis : move.axes) bits |= axis.to_stride | axis.from_stride;
  if (move.rows) {
    for (const Row& row : *move.rows) bits |= row.to | row.from;
  }
  if (!lane.copy.reduces()) bits |= lowered.offset;
  if (lane.bytes < lane.copy.bytes()) bits |= lane.bytes;
  if (lane.slots.count > 1) bits |= lane.slots.stride;
  return static_cast<std::uint32_t>(bits & -bits);
}

}  // namespace

template <class T>
T* Image::append(const std::vector<T>& items) {
  if (items.empty()) return nullptr;
  const std::size_t at = used_;
  std::memcpy(tables_.data() + at, items.data(), items.size() * sizeof(T));
  used_ += round_up(items.size() * sizeof(T), 8);
  return reinterpret_cast<T*>(device_.get() + at);
}

Image::Image(Program source)
    : Executable(std::move(source)),
      tables_(table_bytes(program())),
      used_(sizeof(device::Request)),
      device_(allocate(program().place, table_bytes(program()))) {
  const Place place = program().place;
  Kernel::on(place);
  for (const Lane& lane : program().lanes) {
    for (const HostMemory& memory : lane.host_memory) {
      pins_.emplace_back(place, memory.pages, memory.is_register);
    }
  }
  std::vector<device::Lane> lanes;
  for (const Lane& lane : program().lanes) lanes.push_back(lower(lane));

  device::Request request{};
  request.lanes = append(lanes);
  request.lane_count = static_cast<device::u32>(lanes.size());
  const auto& ends = program().round_ends;
  request.round_ends = append(std::vector<device::u32>(ends.begin(), ends.end()));
  request.round_count = static_cast<device::u32>(ends.size());
  request.host_finishes = pins_.emplace_back(place, finishes_.span(), false).on_device(&*finishes_);
  std::memcpy(tables_.data(), &request, sizeof request);
  pins_.emplace_back(place, tables_.span(), false);  // or the upload would wait for the stream
}

std::uint64_t Image::finishes() const { return __atomic_load_n(&*finishes_, __ATOMIC_RELAXED); }

std::ptrdiff_t Image::shift_of(const void* address) const {
  for (const Pin& pin : pins_) {
    if (const auto shift = pin.shift_of(address)) return *shift;
  }
  return 0;  // it is the device's own
}

device::Flag Image::flag(const std::uint64_t* word, std::size_t slot_stride) const {
  auto* host = reinterpret_cast<char*>(const_cast<std::uint64_t*>(word));
  return {reinterpret_cast<device::u64*>(host + shift_of(word)), slot_stride, 0, 0};
}

device::Move Image::lower(const Copy::Move& move, const Lane& lane, std::uint64_t offset) {
  if (move.axes.size() > device::kMostAxes) {
    throw Error(MS_ERR_USAGE, "a GPU buffer may have at most ", device::kMostAxes,
                " axes that are not contiguous, not ", move.axes.size());
  }
  // The first move tells where each side lies: a later one may point beyond a ring of slots.
  const Copy::Move& first = lane.copy.moves().front();
  device::Move lowered{};
  lowered.to = reinterpret_cast<char*>(move.to) + shift_of(first.to);
  lowered.from = reinterpret_cast<const char*>(move.from) + shift_of(first.from);
  lowered.offset = offset;
  lowered.bytes = move.bytes;
  lowered.run = move.run;
  for (auto axis = move.axes.rbegin(); axis != move.axes.rend(); ++axis) {
    lowered.axes[lowered.axis_count++] = {static_cast<device::u64>(axis->count), axis->to_stride,
                                          axis->from_stride};
  }
  if (move.rows) {
    std::vector<device::Row> rows;
    for (const Row& row : *move.rows) rows.push_back({row.to, row.from});
    lowered.rows = append(rows);
  }
  lowered.unit = unit_of(lowered, move, lane);
  if (const auto& reduction = move.reduction) {
    lowered.op = static_cast<device::Op>(reduction->op + 1);
    lowered.element = static_cast<device::Element>(reduction->element);
    if (lowered.unit < alignment_of(reduction->element)) {
      throw Error(MS_ERR_USAGE, "a GPU can reduce only an array whose elements are aligned");
    }
  }
  return lowered;
}

device::Lane Image::lower(const Lane& lane) {
  device::Lane lowered{};
  lowered.open = flag(lane.open.flag, 0);
  lowered.open.is_doorbell = lane.open.is_doorbell ? 1 : 0;
  lowered.gate = flag(lane.gate.flag, lane.gate.slot_stride);
  lowered.gate.lag = lane.gate.lag;
  lowered.signal = flag(lane.signal.flag, lane.signal.slot_stride);
  lowered.signal.is_doorbell = lane.signal.is_doorbell ? 1 : 0;
  lowered.close = flag(lane.close.flag, 0);
  lowered.close.lag = lane.close.lag;

  std::vector<device::Move> moves;
  std::uint64_t offset = 0;
  std::uint64_t largest = 0;
  std::uint64_t unit = 1;  // of the largest move
  for (const Copy::Move& move : lane.copy.moves()) {
    moves.push_back(lower(move, lane, offset));
    offset += move.bytes;
    if (move.bytes > largest) unit = moves.back().unit;
    largest = std::max<std::uint64_t>(largest, move.bytes);
  }
  lowered.moves = append(moves);
  lowered.move_count = static_cast<device::u32>(moves.size());
  lowered.is_ordered = lane.copy.reduces() ? 1 : 0;
  lowered.bytes = lane.bytes;
  lowered.pieces = lane.copy.reduces() ? moves.size() : lane.pieces;
  lowered.piece_bytes = lane.pieces > 1 ? lane.piece_bytes : lane.bytes;

  const std::uint64_t piece = lane.copy.reduces() ? largest : lowered.piece_bytes;
  lowered.chunk_bytes = std::max(unit * kUnitsPerChunk, round_up(piece / kMostChunks, 4096));
  lowered.chunks =
      std::max<std::uint64_t>(1, round_up(piece, lowered.chunk_bytes) / lowered.chunk_bytes);
  lowered.slots = lane.slots.count;
  lowered.slot_stride = lane.slots.stride;
  lowered.stages_target = lane.staging == Lane::Staging::kTarget ? 1 : 0;
  lowered.stages_source = lane.staging == Lane::Staging::kSource ? 1 : 0;
  if (lane.bytes > 0) blocks_ += lowered.chunks;
  return lowered;
}

void Image::upload(Handle stream) {
  if (is_uploaded_) return;
  const On api(program().place);
  for (const auto& producer : program().producers) {
    api->require(api->stream_wait_event(stream, producer->get(), 0), "following an array's stream");
  }
  api->require(api->upload(device_.get(), tables_.data(), used_, stream), "uploading a request");
  is_uploaded_ = true;
}

}  // namespace ms::gpu
