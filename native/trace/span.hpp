// What a trace is made of.
#pragma once

#include <cstdint>
#include <vector>

#include "base/clock.hpp"

namespace ms::trace {

// A number that stands for a text. Zero is for those that came when the table was full.
using Name = std::uint16_t;

// Of a span that has begun and not ended.
using Slot = std::uint32_t;
inline constexpr Slot kNoSlot = -1;

// A peer is a rank of MPI_COMM_WORLD, Party::kLibrary or this.
inline constexpr int kNobody = -2;

// How a request appears.
struct Label {
  Name name = 0;
  std::uint16_t operation = 0;  // whose latencies it adds to
  std::vector<int> peers;       // by channel

  [[nodiscard]] int peer_on(std::uint32_t channel) const {
    return channel < peers.size() ? peers[channel] : kNobody;
  }
};

struct Span {
  enum class Kind : std::uint8_t { kRequest, kWait, kKernel, kReplay, kFollow, kEnqueued };

  Kind kind = Kind::kRequest;
  bool is_on_gpu = false;
  bool is_finished = false;
  Name name = 0;
  std::uint16_t operation = 0;
  std::uint32_t queue = 0;  // from 1
  int peer = kNobody;       // that a wait was for
  std::uint64_t count = 0;  // a request's step, or a graph's replays
  Time begin{};
  Time end{};
};

}  // namespace ms::trace
