// libfabric's deferred work: the network card fires each transfer when a counter is bumped.
#pragma once

#include <memory>
#include <string>

#include "transport/transport.hpp"

namespace ms {

// Strings may be empty, but not null.
struct FabricOptions {
  const char* provider = "";
  const char* traffic_class = "";
  // These four are for choosing a NIC, and the last two for opening it.
  const char* sysfs = "";
  const char* gpu_pci_address = "";
  int local_rank = 0;
  bool is_one_host = false;
  const char* nic = "";
  int ranks_on_nic = 1;
};

// All throw a TransportError that gives the cause and the remedy.
std::string libfabric_version();
std::string choose_nic(const FabricOptions& options);
void recount_ranks_on_nic(const FabricOptions& options);
std::unique_ptr<Transport> make_ofi_transport(const FabricOptions& options);

}  // namespace ms
