// Takes the transport's place in a build that found no libfabric headers.
#include "transport/ofi/ofi.hpp"

namespace ms {
namespace {

Error not_built() {
  return Error(MS_ERR_TRANSPORT,
               "mpistream was built without libfabric's headers; install them (Debian: "
               "libfabric-dev; Cray: module load libfabric) and build it again");
}

}  // namespace

std::string libfabric_version() { throw not_built(); }
std::string choose_nic(const FabricOptions&) { throw not_built(); }
void recount_ranks_on_nic(const FabricOptions&) { throw not_built(); }
std::unique_ptr<Transport> make_ofi_transport(const FabricOptions&) { throw not_built(); }

}  // namespace ms
