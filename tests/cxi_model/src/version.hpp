// What differs between the provider's releases. CXI_MODEL_VERSION chooses one.
#pragma once

#include <cstdlib>
#include <string_view>

#include "support.hpp"

namespace cxi_model {

struct Version {
  std::string_view name;
  char newest_domain_ops;  // cxip_dom.c
  size_t default_tx_size;  // cxip.h
  bool reads_are_stale;    // cxip_cntr.c
  size_t cache_entries;    // util_mr_cache.c, cxip.h
};

inline const Version& version() {
  static constexpr Version kVersions[] = {
      {"1.15", '5', 256, true, 1024}, {"1.21", '6', 512, true, 1024},
      {"1.22", '6', 512, true, 1024}, {"1.22-hpe", '6', 512, false, 1024},
      {"2.1", '6', 512, false, 1024}, {"2.3", '6', 1024, false, 4096}};
  const char* chosen = std::getenv("CXI_MODEL_VERSION");
  for (const Version& known : kVersions) {
    if (known.name == (chosen ? chosen : "2.3")) return known;
  }
  give_up("CXI_MODEL_VERSION must be 1.15, 1.21, 1.22, 1.22-hpe, 2.1 or 2.3");
}

}  // namespace cxi_model
