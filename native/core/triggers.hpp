#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>

#include "core/request.hpp"
#include "transport/arming.hpp"

namespace ms {

// What each device must arm for some commands, in order.
using ArmingPlan = std::map<TriggerDevice*, ArmingEntry::Entries>;

// A queue's triggers: one on each device that its requests use.
class Triggers {
 public:
  // Adds the doorbells that must follow these requests' starts, and what to arm for them.
  void plan(Place place, std::span<Request* const> requests, Sequence& commands,
            ArmingPlan& arming_plan);

  void announce(ArmingPlan&& arming_plan);
  // The same, for a stream's host function to do. It is harmless once the triggers have closed.
  [[nodiscard]] std::function<void()> announcement(ArmingPlan&& arming_plan) const;
  void abandon();
  void close(Stream& stream);

 private:
  struct Bell {
    std::shared_ptr<Trigger> trigger;
    std::unique_ptr<Executable> ring;
  };

  std::map<TriggerDevice*, Bell> bells_;
};

}  // namespace ms
