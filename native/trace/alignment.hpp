#pragma once

#include <cstdint>

#include "base/clock.hpp"
#include "base/mpi.hpp"

namespace ms::trace {

// Places a process in its run.
struct Anchor {
  // By this host's calendar, and in no run.
  static Anchor local();

  Duration offset{};  // from the steady clock to the time since 1970
  Duration error{};   // at most, from the first rank's clock
  std::uint64_t run = 0;
};

// Collective. Gives every rank the first one's run and calendar, down a binomial tree.
Anchor align(const Mpi& mpi, int rank, int size, Anchor own, Duration timeout);

}  // namespace ms::trace
