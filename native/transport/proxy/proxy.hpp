// The proxy transport works on any network that MPI knows. It needs MPI_THREAD_MULTIPLE.
#pragma once

#include <memory>

#include "base/mpi.hpp"
#include "transport/transport.hpp"

namespace ms {

std::unique_ptr<Transport> make_proxy_transport(const Mpi& mpi, const ms_sharing& sharing);

}  // namespace ms
