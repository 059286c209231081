// The NIC resources that the processes of a job share, counted in a file in CXI_MODEL_DIR.
#pragma once

#include <cstdint>

namespace cxi_model::pool {

enum Resource { kSlots, kCounters };

void join();
uint64_t job();      // Random, and the same throughout the job.
uint32_t process();  // Never reused within the job.

// Fails, taking nothing, if the NIC's total would pass the limit.
bool take(int nic, Resource, int amount, int limit);
void give(int nic, Resource, int amount);

int in_use(int nic, Resource);
int peak(int nic, Resource);

}  // namespace cxi_model::pool
