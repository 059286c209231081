// A queue's triggering counters, one on each NIC that its requests use (transport/arming.hpp).
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>

#include "core/request.hpp"
#include "transport/arming.hpp"

namespace ms {

// The deferred work that each NIC must arm for a batch of commands, in order.
using ArmingPlan = std::map<TriggerDevice*, ArmingEntry::Entries>;

class Triggers {
 public:
  // Appends the doorbells for these requests' starts to `commands`, and their arming to the plan.
  void plan(Place place, std::span<Request* const> requests, Sequence& commands,
            ArmingPlan& arming_plan);

  void announce(ArmingPlan&& arming_plan);
  // Returns a host function that announces in stream order. It does nothing after close().
  [[nodiscard]] std::function<void()> announcement(ArmingPlan&& arming_plan) const;
  void abandon();
  void close(Stream& stream);

 private:
  struct Doorbell {
    std::shared_ptr<Trigger> trigger;
    std::unique_ptr<Executable> ring;
  };

  std::map<TriggerDevice*, Doorbell> bells_;
};

}  // namespace ms
