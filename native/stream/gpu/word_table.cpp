#include "stream/gpu/word_table.hpp"

#include <utility>

#include "transport/packets.hpp"

namespace ms::gpu {
namespace {

namespace device = ms_device;
using packets::kDataBytes;

static_assert(packets::kRun == device::kPacketRun);

constexpr std::size_t kLargestListedCopy = std::size_t{64} << 10;
// The fast path runs all unlisted local work on one block, so that work must be small.
constexpr std::size_t kMostLocalBytes = std::size_t{256} << 10;

bool is_local(const Lane& lane) {
  const auto codes = [](const Copy::Move& move) { return move.coding != nullptr; };
  return lane.channel == Lane::kLocal && lane.bytes > 0 && lane.alarm == nullptr &&
         std::ranges::none_of(lane.copy.moves(), codes);
}

bool can_be_listed(const Lane& lane) {
  return is_local(lane) && lane.bytes <= kLargestListedCopy && !lane.copy.reduces() && !folds(lane);
}

bool suits_fast_path(const Rounds& rounds) {
  std::size_t local_bytes = 0;
  for (std::size_t index = 0; index < rounds.lanes.size(); ++index) {
    const Lane& lane = rounds.lanes[index];
    if (index < rounds.ends.front() && (lane.packets != nullptr || can_be_listed(lane))) continue;
    if (!is_local(lane)) return false;
    local_bytes += lane.bytes;
  }
  return local_bytes <= kMostLocalBytes;
}

struct Sides {
  std::vector<const std::byte*> to, from;
};

void list_bytes(const Copy::Move& move, std::span<const Axis> axes, Row at, Sides& sides) {
  if (axes.empty()) {
    for (std::size_t index = 0; index < move.run; ++index) {
      sides.to.push_back(move.to + at.to + index);
      sides.from.push_back(move.from + at.from + index);
    }
    return;
  }
  for (std::int64_t index = 0; index < axes.front().count; ++index) {
    list_bytes(move, axes.subspan(1), at, sides);
    at.to += axes.front().to_stride;
    at.from += axes.front().from_stride;
  }
}

Sides list_bytes(const Lane& lane) {
  Sides sides;
  const std::vector<Row> one_row(1);
  for (const Copy::Move& move : lane.copy.moves()) {
    for (const Row row : move.rows ? move.rows->all() : one_row)
      list_bytes(move, move.axes, row, sides);
  }
  sides.to.resize(lane.bytes);  // a receive may be larger than its message
  sides.from.resize(lane.bytes);
  return sides;
}

device::u64 packet_at(const std::uint64_t* address) {
  return reinterpret_cast<std::uintptr_t>(address) | device::kPacket;
}

}  // namespace

WordTable::WordTable(const Rounds& rounds, bool is_fixed)
    : has_fast_path_(is_fixed && suits_fast_path(rounds)) {
  for (const Lane& lane : rounds.lanes) {
    const bool is_listed =
        has_fast_path_ && places_.size() < rounds.ends.front() && can_be_listed(lane);
    if (lane.packets != nullptr) {
      places_.push_back(add_message(lane));
    } else {
      places_.push_back(is_listed ? add_local_copy(lane) : Place{});
    }
    if (!has_fast_path_) continue;
    if (lane.open.is_packet && lane.open.flag != nullptr) {  // null if the sender has gone
      sends_.push_back({packet_at(lane.open.flag), device::kNothing});
    }
    if (lane.close.is_packet) receives_.push_back({device::kNothing, packet_at(lane.close.flag)});
  }
}

// A scattered word gets the offset of its pointers, and write() turns that into an address.
device::u64 WordTable::side_of_word(const Addresses& bytes, std::size_t word) {
  const std::size_t first = word * kDataBytes;
  if (first >= bytes.size()) return device::kNothing;
  const auto address = reinterpret_cast<std::uintptr_t>(bytes[first]);
  bool is_whole = first + kDataBytes <= bytes.size() && address % kDataBytes == 0;
  for (std::size_t index = 1; is_whole && index < kDataBytes; ++index) {
    is_whole = bytes[first + index] == bytes[first] + index;
  }
  if (is_whole) return address | device::kAligned;
  const std::size_t offset = scattered_.size() * sizeof(void*);
  for (std::size_t index = first; index < first + kDataBytes; ++index) {
    scattered_.push_back(index < bytes.size() ? bytes[index] : nullptr);
  }
  return offset | device::kScattered;
}

WordTable::Place WordTable::add_message(const Lane& lane) {
  const bool is_send = lane.staging == Lane::Staging::kTarget;
  std::vector<device::WordCopy>& words = is_send ? sends_ : receives_;
  const Place place{words.size(), packets::count_for(lane.bytes), !is_send};
  const Sides sides = list_bytes(lane);
  // A folding receive unpacks into the fold's source, and the lane's moves then read it there.
  const Addresses& own = is_send || folds(lane) ? sides.from : sides.to;
  for (std::size_t word = 0; word < place.count; ++word) {
    const device::u64 packet = packet_at(lane.packets + packets::position_of(word));
    const device::u64 data = side_of_word(own, word);
    words.push_back(is_send ? device::WordCopy{packet, data} : device::WordCopy{data, packet});
  }
  return place;
}

WordTable::Place WordTable::add_local_copy(const Lane& lane) {
  const Place place{sends_.size(), packets::count_for(lane.bytes)};
  const Sides sides = list_bytes(lane);
  for (std::size_t word = 0; word < place.count; ++word) {
    sends_.push_back({side_of_word(sides.to, word), side_of_word(sides.from, word)});
  }
  return place;
}

std::size_t WordTable::bytes() const {
  return (sends_.size() + receives_.size()) * sizeof(device::WordCopy) +
         scattered_.size() * sizeof(void*);
}

device::Entry WordTable::write(std::byte* on_host, const std::byte* on_device) {
  on_device_ = reinterpret_cast<const device::WordCopy*>(on_device);
  const auto lists =
      reinterpret_cast<std::uintptr_t>(on_device_ + sends_.size() + receives_.size());
  const auto placed = [&](device::u64 side) {
    return side % kDataBytes == device::kScattered ? lists + side : side;
  };
  for (const auto* words : {&sends_, &receives_}) {
    for (const device::WordCopy& word : *words) {
      const device::WordCopy copy{placed(word.to), placed(word.from)};
      std::memcpy(std::exchange(on_host, on_host + sizeof copy), &copy, sizeof copy);
    }
  }
  std::ranges::copy(std::as_bytes(std::span(scattered_)), on_host);
  return {nullptr, static_cast<device::u32>(sends_.size()),
          static_cast<device::u32>(receives_.size())};
}

WordTable::Span WordTable::of_lane(std::size_t index) const {
  if (index >= places_.size()) return {};
  const Place& place = places_[index];
  return {on_device_ + (place.is_received ? sends_.size() : 0) + place.index,
          static_cast<device::u32>(place.count), place.is_received};
}

}  // namespace ms::gpu
