#pragma once

#include <string_view>

#include "transport/ofi/library.hpp"
#include "transport/ofi/provider.hpp"

namespace ms::ofi {

// The description of one of the provider's NICs, by its domain's name.
Owned<fi_info> describe_nic(const Provider& provider, std::string_view name);

}  // namespace ms::ofi
