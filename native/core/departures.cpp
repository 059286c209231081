#include "core/departures.hpp"

#include "mpistream_runtime.h"

namespace ms {
namespace {

// Another rank's failure is reported this late, as its cause may give this rank a better error.
constexpr Duration kOwnErrorWithin = 250ms;

std::string tell_of(const Departure& departure) {
  return text("rank ", departure.rank, ' ', departure.why);
}

}  // namespace

bool Departures::add(std::uint64_t series, const Departure& departure) {
  const auto [entry, is_first] = soonest_.try_emplace(series, departure);
  if (is_first && series == MS_SERIES_FAILURE) heard_of_failure_ = Clock::now();
  if (is_first || departure.calls >= entry->second.calls) return is_first;
  entry->second = departure;
  return true;
}

const Departure* Departures::of_another(std::uint64_t series) const {
  const auto entry = soonest_.find(series);
  return entry == soonest_.end() || entry->second.rank == own_rank_ ? nullptr : &entry->second;
}

void Departures::check(std::uint64_t series, std::uint64_t call) const {
  const Departure* departure = of_another(series);
  if (departure != nullptr && departure->calls < call)
    throw Error(MS_ERR_PEER, tell_of(*departure));
  check_failure();
}

void Departures::check_failure() const {
  const Departure* failure = of_another(MS_SERIES_FAILURE);
  if (failure != nullptr && Clock::now() - heard_of_failure_ >= kOwnErrorWithin) {
    throw Error(MS_ERR_PEER, tell_of(*failure));
  }
}

std::string Departures::cause(bool is_collective) const {
  const Departure* departure = of_another(MS_SERIES_FAILURE);
  if (departure == nullptr && is_collective) departure = of_another(MS_SERIES_CALLS);
  return departure != nullptr ? "; " + tell_of(*departure) : "";
}

}  // namespace ms
