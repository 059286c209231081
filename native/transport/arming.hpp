// The interface to transports that arm each start on a device in advance, as libfabric's deferred
// work does. Such a transport must be told what a queue is going to start, and in which order.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/lifetime.hpp"
#include "base/loop.hpp"
#include "base/place.hpp"
#include "transport/lane.hpp"

namespace ms {

// One item of what a queue is going to run: a batch of starts, or a graph's entries repeated.
struct ArmingEntry {
  using Entries = std::vector<ArmingEntry>;

  std::vector<std::uint64_t> batch;  // the ports' numbers
  bool rings = false;                // whether the queue rings its Trigger after the batch

  std::shared_ptr<const Entries> repeated;
  std::uint64_t times = 0;
  // Armed work cannot be cancelled, so a loop's replay is armed only once the stream has begun it.
  std::shared_ptr<const Loop> loop;
};

// One queue's counter on one device. Ringing its doorbell once releases a whole batch.
class Trigger : NonCopyable {
 public:
  virtual ~Trigger() = default;

  [[nodiscard]] virtual Lane doorbell() = 0;
  virtual void expect(ArmingEntry entry) = 0;
  virtual void abandon() = 0;  // The queue has failed, and will start nothing more.
};

class TriggerDevice {
 public:
  // Throws if the device has no counter to spare.
  virtual std::unique_ptr<Trigger> new_trigger(Place place) = 0;

 protected:
  ~TriggerDevice() = default;
};

// Names a channel's port, which is what the device holds for one transfer at a time. Pipes may
// share a port, and must then be in different rounds.
struct Arming {
  TriggerDevice* device = nullptr;  // null if the channel needs no arming
  std::uint64_t port = 0;           // the port's number on the device
  bool follows_queue = false;       // The queue's Trigger releases it, not the lane's doorbell.

  auto operator<=>(const Arming&) const = default;
};

struct Piece {
  std::uint32_t pipe;  // its Message::pipe_index
  std::uint32_t bytes;
};

}  // namespace ms
