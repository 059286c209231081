#pragma once

#include <memory>

#include "base/mpi.hpp"
#include "transport/transport.hpp"

namespace ms {

// Over any network that the user's MPI knows. Needs MPI_THREAD_MULTIPLE.
std::unique_ptr<Transport> make_proxy_transport(const Mpi& mpi, const ms_sharing& sharing);

}  // namespace ms
