// Totals of bytes, messages and waiting time, for each peer and direction.
#pragma once

#include <compare>
#include <cstdint>
#include <map>

#include "base/clock.hpp"

namespace ms {

struct FlowKey {
  static constexpr int kLibrary = -1;  // MPI's own collective, whose peers only MPI knows

  int peer = 0;
  bool is_send = false;

  auto operator<=>(const FlowKey&) const = default;
};

struct Flow {
  std::uint64_t bytes = 0;
  std::uint64_t messages = 0;
  Duration waited{};

  void add(const Flow& more, std::uint64_t times = 1) {
    bytes += times * more.bytes;
    messages += times * more.messages;
    waited += more.waited;
  }
};

using Flows = std::map<FlowKey, Flow>;

class FlowSource {
 public:
  virtual ~FlowSource() = default;
  [[nodiscard]] virtual Flows totals() const = 0;
};

}  // namespace ms
