// libfabric's deferred work: the network card fires each transfer when a counter is bumped.
#pragma once

#include <memory>
#include <string>

#include "mpistream_core.h"
#include "transport/transport.hpp"

namespace ms {

// All throw a TransportError that gives the cause and the remedy.
std::string libfabric_version();
std::string choose_nic(const ms_fabric_options& options);
void recount_ranks_on_nic(const ms_fabric_options& options);
std::unique_ptr<Transport> make_ofi_transport(const ms_fabric_options& options);

}  // namespace ms
