#include "transport/ofi/provider.hpp"

#include <array>

#include "transport/ofi/library.hpp"

namespace ms::ofi {
namespace {

constexpr std::size_t kSlotsOnTheCard = 2048;

// The first members of two tables in fi_cxi_ext.h, which is installed only with the provider.
struct CxiDomainOps {
  std::array<void (*)(), 4> earlier;
  int (*get_dwq_depth)(fid*, std::size_t*);
};
struct CxiCounterOps {
  void (*set_wb_buffer)();
  int (*get_mmio_addr)(fid*, void**, std::size_t*);
};

template <class Ops>
const Ops& extension(fid* object, const char* name) {
  void* ops = nullptr;
  require(fi_open_ops(object, name, 0, &ops, nullptr), text("fi_open_ops(", name, ")"));
  return *static_cast<const Ops*>(ops);
}

std::size_t cxi_trigger_slots(fid_domain* domain) {
  std::size_t depth = 0;
  // Every release since 1.15 has this version of the table.
  require(extension<CxiDomainOps>(&domain->fid, "dom_ops_v5").get_dwq_depth(&domain->fid, &depth),
          "get_dwq_depth");
  return depth > kSlotsOnTheCard ? 0 : depth;  // The reservation minus 8 may have wrapped around.
}

std::uint64_t* cxi_doorbell(fid_cntr* counter) {
  void* address = nullptr;
  std::size_t bytes = 0;
  require(extension<CxiCounterOps>(&counter->fid, "cxi_counter_ops")
              .get_mmio_addr(&counter->fid, &address, &bytes),
          "get_mmio_addr");
  return static_cast<std::uint64_t*>(address);
}

constexpr Provider kCxi{
    .name = "cxi",
    .extra_capabilities = FI_HMEM,
    .counter_limit = (std::uint64_t{1} << 48) - 1,
    .counters_per_nic = 2047,
    .most_starts_ahead = 128,
    // Each armed item holds a transmit entry, and the default is only 256 to 1,024.
    .transmit_size = kSlotsOnTheCard,
    .trigger_slots = cxi_trigger_slots,
    .doorbell = cxi_doorbell,
    .if_missing =
        "it needs a Slingshot NIC and the system's own libfabric; on other networks use the proxy",
    .if_no_domain =
        "the job may have no VNI: start it with srun or PALS, and on a single node add "
        "--network=single_node_vni",
    .if_scarce =
        "raise the job's reservation with srun --network=def_tles=N,def_cts=N, where N is for each "
        "CPU",
};

constexpr Provider kSockets{
    .name = "sockets",
    .counter_limit = (std::uint64_t{1} << 31) - 1,
    .counters_per_nic = std::size_t{1} << 24,
    .most_starts_ahead = 2,  // Each increment of a counter walks all of its armed work.
    .is_software = true,
    .needs_completion_counter = true,
    .writes_outlast_regions = true,
    .trigger_slots = [](fid_domain*) { return std::size_t{1} << 24; },
    .if_missing = "use a libfabric that was built with it, such as Debian's",
    .if_no_domain = "check FI_SOCKETS_IFACE",
    .if_scarce = "free some requests",
};

}  // namespace

const Provider& Provider::named(std::string_view name) {
  if (name == kCxi.name) return kCxi;
  if (name == kSockets.name) return kSockets;
  throw Error(MS_ERR_TRANSPORT, "the provider '", name,
              "' is missing or cannot run deferred work; set MPISTREAM_PROVIDER to cxi or sockets, "
              "or use the proxy transport");
}

}  // namespace ms::ofi
