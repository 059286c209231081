// Aligns the ranks' clocks, so that their traces fit on one timeline.
#pragma once

#include <cstdint>

#include "base/clock.hpp"
#include "base/mpi.hpp"

namespace ms::trace {

// Ties a process's steady clock to the wall clock, and names the run that the process belongs to.
struct Anchor {
  static Anchor local();  // Uses this host's wall clock, and belongs to no run.

  Duration offset{};  // from the steady clock to the time since 1970
  Duration error{};   // a bound on the difference from rank 0's clock
  std::uint64_t run = 0;
};

// Gives every rank the run and the wall clock of rank 0, down a binomial tree. It is collective.
Anchor align(const Mpi& mpi, int rank, int size, Anchor own, Duration timeout);

}  // namespace ms::trace
