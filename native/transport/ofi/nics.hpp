// Looks up the fi_info of one of a provider's NICs, by the name of its domain.
#pragma once

#include <string_view>

#include "transport/ofi/library.hpp"
#include "transport/ofi/provider.hpp"

namespace ms::ofi {

Owned<fi_info> describe_nic(const Provider& provider, std::string_view name);

}  // namespace ms::ofi
