// A trace consists of spans: timed intervals of a queue's requests, waits, kernels and graphs.
#pragma once

#include <cstdint>
#include <vector>

#include "base/clock.hpp"

namespace ms::trace {

// An index into the recorder's table of names. Names that come when it is full get zero.
using Name = std::uint16_t;

// A handle to a span that has begun and not yet ended.
using Slot = std::uint32_t;
inline constexpr Slot kNoSlot = -1;

// A span's peer is a rank of MPI_COMM_WORLD, FlowKey::kLibrary or kNobody.
inline constexpr int kNobody = -2;

// Says how a request appears in the trace.
struct Label {
  Name name = 0;
  std::uint16_t operation = 0;  // the index of the Operation that gets its latencies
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
  std::uint32_t queue = 0;  // numbered from 1
  int peer = kNobody;       // the peer that a wait was for
  std::uint64_t count = 0;  // a request's step, or a graph's replays
  Time begin{};
  Time end{};
};

}  // namespace ms::trace
