// Wraps a graph in a CUDA WHILE node:  check;  while (that says so) { the graph;  check }
#pragma once

#include "gpu/driver.hpp"
#include "stream/gpu/tables.hpp"

namespace ms::gpu {

// Returns an executable graph. It is null if the driver has no WHILE nodes, or if `body` holds
// something that they forbid, such as a host function or an allocation.
Handle instantiate_while(Place place, Handle body, ms_device::LoopLaunch check);

}  // namespace ms::gpu
