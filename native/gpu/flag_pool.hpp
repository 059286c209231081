// Device memory for the flags and packets that peers write and that a kernel polls. A peer may
// write as soon as it has the address, so it must be zero by then, which takes a wait for the GPU.
// It is therefore cut from large slabs. That also leaves a peer one allocation to map, and not
// thousands.
#pragma once

#include <cstddef>
#include <memory>

#include "base/place.hpp"

namespace ms::gpu {

// Zeroed, and aligned to a cache line. A slab is freed, deferred, with the last of its pieces.
std::shared_ptr<std::byte> allocate_flags(Place place, std::size_t bytes);

// For as long as this is held, the GPU keeps a slab in use. A queue holds one, so that a match
// behind one of its waits seldom has to wait for the GPU.
std::shared_ptr<void> hold_flag_pool(Place place);

}  // namespace ms::gpu
