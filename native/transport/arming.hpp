// For transports that hand each start to a device in advance, and so need to be told what a queue
// is going to start, in the order that it will.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/place.hpp"
#include "transport/lane.hpp"

namespace ms {

// One entry of a queue's future: a batch of starts, or a graph's entries repeated.
struct ArmingEntry {
  using Entries = std::vector<ArmingEntry>;

  std::vector<std::uint64_t> batch;  // the ports' numbers
  bool rings = false;                // the queue runs its trigger's lane after the batch

  std::shared_ptr<const Entries> repeated;
  std::uint64_t times = 0;
};

// One queue's counter on one device. A single ring releases a whole batch.
class Trigger {
 public:
  Trigger() = default;
  Trigger(const Trigger&) = delete;
  Trigger& operator=(const Trigger&) = delete;
  virtual ~Trigger() = default;

  [[nodiscard]] virtual Lane doorbell() = 0;
  virtual void expect(ArmingEntry entry) = 0;
  // The queue has failed, and will start nothing more.
  virtual void abandon() = 0;
};

class TriggerDevice {
 public:
  // Throws if the device has no counter to spare.
  virtual std::unique_ptr<Trigger> new_trigger(Place place) = 0;

 protected:
  ~TriggerDevice() = default;
};

// A port is what the device holds for one transfer at a time. Pipes may share one, and must then
// be in different rounds.
struct Arming {
  TriggerDevice* device = nullptr;  // null for a channel that needs none
  std::uint64_t port = 0;           // its number there
  bool follows_queue = false;       // the queue's trigger releases it, not a doorbell in its lane

  auto operator<=>(const Arming&) const = default;
};

struct Piece {
  std::uint32_t pipe;  // its Message::pipe_index
  std::uint32_t bytes;
};

}  // namespace ms
