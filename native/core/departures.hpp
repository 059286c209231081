#pragma once

#include <map>
#include <string>

#include "base/clock.hpp"
#include "core/record.hpp"

namespace ms {

// What a rank has heard of those that left. For each series of calls it keeps the one that left
// soonest, since any call that another has missed, that one has missed too. Not thread-safe.
class Departures {
 public:
  explicit Departures(int own_rank) : own_rank_(own_rank) {}

  // Returns whether it is news, which the other ranks should hear too.
  bool add(std::uint64_t series, const Departure& departure);

  // Throws if another rank has failed, or has left the series before that call.
  void check(std::uint64_t series, std::uint64_t call) const;
  void check_failure() const;

  // A clause for the error of a rank that has lost a peer, or nothing. A collective's failure
  // spreads from rank to rank, so there the peer may not be the one that left.
  [[nodiscard]] std::string cause(bool is_collective) const;

 private:
  [[nodiscard]] const Departure* of_another(std::uint64_t series) const;

  int own_rank_;
  std::map<std::uint64_t, Departure> soonest_;
  Time heard_of_failure_{};
};

}  // namespace ms
