// The cost model behind algorithm="auto".
#pragma once

#include <optional>

#include "algorithms.hpp"

namespace ms::alltoall {

// If it is FAST, `decomposition` has been made.
ms_alltoall_algorithm cheapest(const ms_traffic& matrix, const ms_alltoall_options& options,
                               std::optional<FastDecomposition>& decomposition);

}  // namespace ms::alltoall
