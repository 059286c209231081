#pragma once

#include <memory>

#include "transport/transport.hpp"

namespace ms {

// Between the ranks of a node. The streams themselves move the bytes.
std::unique_ptr<Transport> make_shm_transport(bool uses_ipc);

}  // namespace ms
