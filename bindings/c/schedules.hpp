// Writes one rank's part of a barrier or an all-reduce, by the rules of
// mpistream/patterns/steps.py. The functions use no MPI, so the tests can verify them at any size.
#pragma once

#include <cstdint>
#include <vector>

#include "mpistream_core.h"

namespace ms::c {

struct StepTable {
  std::vector<ms_step> steps;
  std::int64_t scratch = 0, wide = 0;  // elements
};

struct Operands {
  std::int64_t count, itemsize;
  bool is_in_place;  // the input is then MS_OUTPUT
  bool is_wide;      // partial results differ from elements, and so lie only in MS_WIDE
};

StepTable barrier_schedule(int rank, int size);

// Every rank gets the same bits.
StepTable allreduce_schedule(int rank, int size, const Operands& operands, bool is_on_one_node);

}  // namespace ms::c
