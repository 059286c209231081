// The all-to-all algorithms. Each writes the table of steps for one rank.
#pragma once

#include <optional>

#include "birkhoff.hpp"
#include "steps.hpp"

namespace ms::alltoall {

// At shift k, rank r sends to rank r + k. With `has_rounds` each shift is a round, which is the
// algorithm "spread". Otherwise all shifts share one round, which is "direct".
void write_shifts(const Blocks& blocks, bool has_rounds, StepWriter& writer);

// The part of FAST that is the same on every rank.
struct FastDecomposition {
  FastDecomposition(const Traffic& traffic, Bytes step_bytes);

  [[nodiscard]] Bytes steps_of(Bytes stage) const { return divide_up(stage, step_bytes); }

  Bytes step_bytes;
  Matrix loads;  // rounded up, so that no stage is tiny
  Stages stages;
};

void write_fast(const Traffic& traffic, const FastDecomposition& decomposition, int rank,
                StepWriter& writer);

// Chooses the algorithm for "auto". If the result is FAST, `decomposition` has been made.
ms_alltoall_algorithm cheapest(const ms_traffic& matrix, const ms_alltoall_options& options,
                               std::optional<FastDecomposition>& decomposition);

}  // namespace ms::alltoall
