// Allocates GPU memory for the flags and packets that peers write and a kernel polls. A peer may
// write as soon as it has the address, so the memory must be zero by then, and zeroing waits for
// the GPU. Cutting it from large slabs makes that wait rare, and leaves a peer few handles to open.
#pragma once

#include <cstddef>
#include <memory>

#include "base/place.hpp"

namespace ms::gpu {

// Returns zeroed memory, aligned to a cache line. Dropping a slab's last piece defers its free.
std::shared_ptr<std::byte> allocate_flags(Place place, std::size_t bytes);

// Keeps the GPU's current slab allocated while the result is held. A queue holds it, so that a
// match behind one of the queue's waits seldom has to wait for the GPU.
std::shared_ptr<void> hold_flag_pool(Place place);

}  // namespace ms::gpu
