#include "core/triggers.hpp"

namespace ms {

void Triggers::plan(Place place, std::span<Request* const> requests, Sequence& commands,
                    Forecast& forecast) {
  std::map<Armourer*, Leg> legs;
  for (const Request* request : requests) {
    for (const Arming& arming : request->armings()) {
      Leg& leg = legs[arming.armourer];
      leg.batch.push_back(arming.port);
      leg.rings |= arming.follows_queue;
    }
  }
  for (auto& [armourer, leg] : legs) {
    if (!bells_.contains(armourer)) {
      auto trigger = armourer->new_trigger(place);
      Program program{place};
      Lane doorbell = trigger->doorbell();
      program.enlist(doorbell);
      auto ring = load(std::move(program), {{std::move(doorbell)}, {1}});
      bells_[armourer] = {std::move(trigger), std::move(ring)};
    }
    if (leg.rings) commands.push_back(Command::ring(bells_[armourer].ring.get()));
    forecast[armourer].push_back(std::move(leg));
  }
}

void Triggers::announce(Forecast&& forecast) {
  for (auto& [armourer, legs] : forecast) {
    for (Leg& leg : legs) bells_.at(armourer).trigger->expect(std::move(leg));
  }
}

std::function<void()> Triggers::announcement(Forecast&& forecast) const {
  // As a graph, a batch is armed by the transport's own thread, which may call the GPU's driver.
  std::vector<std::pair<std::weak_ptr<Trigger>, Leg>> graphs;
  for (auto& [armourer, legs] : forecast) {
    graphs.emplace_back(bells_.at(armourer).trigger,
                        Leg{.repeated = std::make_shared<Leg::Legs>(std::move(legs)), .times = 1});
  }
  return [graphs = std::move(graphs)] {
    for (const auto& [known, leg] : graphs) {
      if (const auto trigger = known.lock()) trigger->expect(leg);
    }
  };
}

void Triggers::abandon() {
  for (auto& [armourer, bell] : bells_) bell.trigger->abandon();
}

void Triggers::close(Stream& stream) {
  for (auto& [armourer, bell] : bells_) {
    stream.release(*bell.ring);
    unload(std::move(bell.ring), std::move(bell.trigger));
  }
  bells_.clear();
}

}  // namespace ms
