// The generators, for ctypes.
#include "schedules.hpp"

#include <algorithm>

// Returns the number of steps. An itemsize of 0 asks for a barrier.
extern "C" int generate(int rank, int size, int count, int itemsize, int is_in_place,
                        int is_on_one_node, int is_wide, ms_step* steps, std::int64_t* scratch) {
  const ms::c::StepTable schedule =
      itemsize == 0
          ? ms::c::barrier_schedule(rank, size)
          : ms::c::allreduce_schedule(rank, size, {count, itemsize, is_in_place != 0, is_wide != 0},
                                      is_on_one_node != 0);
  std::copy(schedule.steps.begin(), schedule.steps.end(), steps);
  scratch[0] = schedule.scratch;
  scratch[1] = schedule.wide;
  return static_cast<int>(schedule.steps.size());
}
