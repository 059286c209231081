// Each algorithm writes one rank's steps.
#pragma once

#include "birkhoff.hpp"
#include "steps.hpp"

namespace ms::alltoall {

// Everything in one round.
void write_direct(const Traffic& traffic, int rank, StepWriter& writer);

// In round k, each rank sends to the one that is k after it.
void write_spread(const Traffic& traffic, int rank, StepWriter& writer);

// The part of FAST that is the same on every rank.
struct FastOutline {
  FastOutline(const Traffic& traffic, Bytes step_bytes);

  [[nodiscard]] Bytes steps_of(Bytes stage) const { return divide_up(stage, step_bytes); }

  Bytes step_bytes;
  Matrix loads;  // rounded up, which leaves no tiny stages
  Stages stages;
};

void write_fast(const Traffic& traffic, const FastOutline& outline, int rank, StepWriter& writer);

}  // namespace ms::alltoall
