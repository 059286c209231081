#include "gpu/graveyard.hpp"

#include <algorithm>
#include <list>
#include <mutex>
#include <vector>

#include "base/error.hpp"

namespace ms::gpu {
namespace {

struct Grave {
  std::function<void()> clean_up;
  std::function<bool()> is_ready;
};

struct Graveyard {
  std::mutex mutex;
  std::vector<const Occupant*> occupants;
  std::list<Grave> graves;
};

Graveyard& graveyard() {
  static auto* const graveyard = new Graveyard;  // outlives static destructors
  return *graveyard;
}

std::list<Grave> take_ready(bool is_waiting_anyway) {
  Graveyard& yard = graveyard();
  const std::scoped_lock lock(yard.mutex);
  std::list<Grave> ready;
  const auto may_block = [&](const Occupant* occupant) {
    return occupant->may_block() || (!is_waiting_anyway && occupant->may_block_unseen());
  };
  if (std::ranges::any_of(yard.occupants, may_block)) return ready;
  for (auto next = yard.graves.begin(); next != yard.graves.end();) {
    const auto grave = next++;
    if (!grave->is_ready || grave->is_ready()) ready.splice(ready.end(), yard.graves, grave);
  }
  return ready;
}

}  // namespace

void add_occupant(const Occupant* occupant) {
  const std::scoped_lock lock(graveyard().mutex);
  graveyard().occupants.push_back(occupant);
}

void remove_occupant(const Occupant* occupant) {
  const std::scoped_lock lock(graveyard().mutex);
  std::erase(graveyard().occupants, occupant);
}

void defer(std::function<void()> clean_up, std::function<bool()> is_ready) {
  const std::scoped_lock lock(graveyard().mutex);
  graveyard().graves.push_back({std::move(clean_up), std::move(is_ready)});
}

void sweep(bool is_waiting_anyway) noexcept {
  // One clean-up may defer another.
  for (auto ready = take_ready(is_waiting_anyway); !ready.empty();
       ready = take_ready(is_waiting_anyway)) {
    for (; !ready.empty(); ready.pop_front()) {
      try {
        ready.front().clean_up();
      } catch (const Error&) {
        continue;  // the device has failed, which its queue reports
      }
    }
  }
}

}  // namespace ms::gpu
