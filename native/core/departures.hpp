// Records the ranks that have left a series of calls (mpistream_process.h). Each series keeps only
// the rank that left earliest, since it has missed every call that the others did. Not thread-safe.
#pragma once

#include <map>
#include <string>

#include "base/clock.hpp"
#include "core/record.hpp"

namespace ms {

class Departures {
 public:
  explicit Departures(int own_rank) : own_rank_(own_rank) {}

  // Returns whether the departure is news, which the other ranks should hear too.
  bool add(std::uint64_t series, const Departure& departure);

  // Throws if another rank has failed, or has left the series before `call`.
  void check(std::uint64_t series, std::uint64_t call) const;
  void check_failure() const;

  // Returns a clause that names the rank which left, for the error about a lost peer. It may be
  // empty. In a collective a failure spreads, so the lost peer need not be the rank that left.
  [[nodiscard]] std::string cause(bool is_collective) const;

 private:
  [[nodiscard]] const Departure* of_another(std::uint64_t series) const;

  int own_rank_;
  std::map<std::uint64_t, Departure> soonest_;
  Time heard_of_failure_{};
};

}  // namespace ms
