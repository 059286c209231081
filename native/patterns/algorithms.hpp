// Each algorithm writes one rank's steps.
#pragma once

#include "birkhoff.hpp"
#include "steps.hpp"

namespace ms::alltoall {

// At shift k, each rank sends to the one that is k after it. "spread" has a round for each shift,
// and "direct" one for all.
void write_shifts(const Blocks& blocks, bool has_rounds, StepWriter& writer);

// The part of FAST that is the same on every rank.
struct FastDecomposition {
  FastDecomposition(const Traffic& traffic, Bytes step_bytes);

  [[nodiscard]] Bytes steps_of(Bytes stage) const { return divide_up(stage, step_bytes); }

  Bytes step_bytes;
  Matrix loads;  // rounded up, which leaves no tiny stages
  Stages stages;
};

void write_fast(const Traffic& traffic, const FastDecomposition& decomposition, int rank,
                StepWriter& writer);

}  // namespace ms::alltoall
