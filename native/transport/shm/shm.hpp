// The shared-memory transport, between the ranks of a node. The streams themselves move the bytes.
#pragma once

#include <memory>

#include "transport/transport.hpp"

namespace ms {

std::unique_ptr<Transport> make_shm_transport(bool uses_ipc);

}  // namespace ms
