// Chooses an all-to-all's algorithm for "auto". Making every rank's steps would take too long, so
// this reads the busiest rounds off the matrix, and prices them with the cost model.
#pragma once

#include <optional>

#include "algorithms.hpp"

namespace ms::alltoall {

// If it is FAST, `decomposition` has been made.
ms_alltoall_algorithm cheapest(const ms_traffic& matrix, const ms_alltoall_options& options,
                               std::optional<FastDecomposition>& decomposition);

}  // namespace ms::alltoall
