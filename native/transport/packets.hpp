// Between the GPUs of a node, a small message travels as packets, as in NCCL's LL protocol. A
// packet is 64 bits that one store writes: four bytes of data, and above them the low half of the
// start's number. The receiver polls the packets themselves, so neither end needs a fence.
//
// The packets lie on the receiver's GPU, in two slots that starts use by turns. Each start rewrites
// its whole slot, so nothing is ever cleared. The slots are interleaved in runs of kRun packets, so
// a packet's two positions are a fixed distance apart whatever the message's size.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/pages.hpp"

namespace ms::packets {

// Packets double the bytes on the link. Above about this size, that costs more than two fences.
inline constexpr std::size_t kLargestMessage = std::size_t{16} << 10;
inline constexpr std::size_t kDataBytes = 4;
inline constexpr std::size_t kRun = 32;

// Even an empty message takes one packet.
inline std::size_t count_for(std::size_t bytes) {
  return std::max<std::size_t>(1, round_up(bytes, kDataBytes) / kDataBytes);
}

// Returns the bytes that both slots take together.
inline std::size_t room_for(std::size_t bytes) {
  return 2 * round_up(count_for(bytes), kRun) * sizeof(std::uint64_t);
}

// Returns where packet `index` of the first slot lies, counted in packets.
inline std::size_t position_of(std::size_t index) { return index / kRun * 2 * kRun + index % kRun; }

}  // namespace ms::packets
