#include "core/triggers.hpp"

namespace ms {

void Triggers::plan(Place place, std::span<Request* const> requests, Sequence& commands,
                    ArmingPlan& arming_plan) {
  std::map<TriggerDevice*, ArmingEntry> entries;
  for (const Request* request : requests) {
    for (const Arming& arming : request->armings()) {
      ArmingEntry& entry = entries[arming.device];
      entry.batch.push_back(arming.port);
      entry.rings |= arming.follows_queue;
    }
  }
  for (auto& [device, entry] : entries) {
    if (!bells_.contains(device)) {
      auto trigger = device->new_trigger(place);
      Program program{place};
      Lane doorbell = trigger->doorbell();
      program.enlist(doorbell);
      auto ring = load(std::move(program), {{std::move(doorbell)}, {1}});
      bells_[device] = {std::move(trigger), std::move(ring)};
    }
    if (entry.rings) commands.push_back(Command::ring(bells_[device].ring.get()));
    arming_plan[device].push_back(std::move(entry));
  }
}

void Triggers::announce(ArmingPlan&& arming_plan) {
  for (auto& [device, entries] : arming_plan) {
    for (ArmingEntry& entry : entries) bells_.at(device).trigger->expect(std::move(entry));
  }
}

std::function<void()> Triggers::announcement(ArmingPlan&& arming_plan) const {
  // A host function may not call the GPU's driver. So each batch is announced as a graph of one
  // replay, which the transport arms on its own thread.
  std::vector<std::pair<std::weak_ptr<Trigger>, ArmingEntry>> graphs;
  for (auto& [device, entries] : arming_plan) {
    graphs.emplace_back(
        bells_.at(device).trigger,
        ArmingEntry{.repeated = std::make_shared<ArmingEntry::Entries>(std::move(entries)),
                    .times = 1});
  }
  return [graphs = std::move(graphs)] {
    for (const auto& [known, entry] : graphs) {
      if (const auto trigger = known.lock()) trigger->expect(entry);
    }
  };
}

void Triggers::abandon() {
  for (auto& [device, bell] : bells_) bell.trigger->abandon();
}

void Triggers::close(Stream& stream) {
  for (auto& [device, bell] : bells_) {
    stream.release(*bell.ring);
    unload(std::move(bell.ring), std::move(bell.trigger));
  }
  bells_.clear();
}

}  // namespace ms
