// Every difference between the libfabric providers is here. The protocol is the same on all.
#pragma once

#include <rdma/fi_domain.h>

#include <cstdint>
#include <string_view>

namespace ms::ofi {

struct Provider {
  // Throws for a provider that does not run deferred work.
  static const Provider& named(std::string_view name);

  std::string_view name;
  std::uint64_t extra_capabilities = 0;
  std::uint64_t counter_limit = 0;  // the highest threshold that works
  std::size_t counters_per_nic = 0;
  std::uint64_t most_starts_ahead = 0;
  std::size_t transmit_size = 0;  // the tx_attr size to ask for; zero leaves it to the provider

  // The provider has no NIC: work moves only while we poll, and we relay each ring to its counter.
  bool is_software = false;
  bool needs_completion_counter = false;  // Every work item must name a completion counter.
  // A write that has begun continues after its region is closed, so receives must be staged.
  bool writes_outlast_regions = false;

  // Returns how many deferred operations all the processes on the NIC may have armed together.
  std::size_t (*trigger_slots)(fid_domain*) = nullptr;
  // Returns the MMIO register that adds to a counter. A software provider has none.
  std::uint64_t* (*doorbell)(fid_cntr*) = nullptr;

  std::string_view if_missing;
  std::string_view if_no_domain;
  std::string_view if_scarce;
};

}  // namespace ms::ofi
