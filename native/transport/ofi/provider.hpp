// Every difference between the providers is here. The protocol is the same on all.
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
  std::size_t transmit_size = 0;  // to ask for; zero leaves it to the provider

  // No card: work moves only while we poll, and we relay each doorbell to its counter.
  bool is_software = false;
  // Every work item must name a completion counter.
  bool needs_completion_counter = false;
  // A write that has begun goes on after its region is closed, so it may not be to a user's buffer.
  bool writes_outlast_regions = false;

  // The deferred operations that all processes on the NIC may have armed together.
  std::size_t (*trigger_slots)(fid_domain*) = nullptr;
  // The register that adds to a counter. Only on a card.
  std::uint64_t* (*doorbell)(fid_cntr*) = nullptr;

  std::string_view if_missing;
  std::string_view if_no_domain;
  std::string_view if_scarce;
};

}  // namespace ms::ofi
