// The all-to-all algorithms. Each writes the table of steps for one rank.
#pragma once

#include <optional>

#include "birkhoff.hpp"
#include "steps.hpp"

namespace ms::alltoall {

// At shift k, rank r sends to rank r + k. With `has_rounds` each shift is a round, which is the
// algorithm "spread". Otherwise all shifts share one round, which is "direct".
void write_shifts(const Blocks& blocks, bool has_rounds, StepWriter& writer);

// FAST's stages, which all ranks derive alike, as one node sees them.
struct FastDecomposition {
  // Uses up `sums`, the bytes between nodes.
  FastDecomposition(const Nodes& nodes, int node, Matrix sums, Bytes step_bytes);

  [[nodiscard]] Bytes steps_of(Bytes stage) const { return divide_up(stage, step_bytes); }

  Bytes step_bytes;
  // For each rail, by the other node. They are rounded up, so that no stage is tiny.
  std::vector<Bytes> loads_out, loads_in;
  std::vector<Stage> stages;
};

void write_fast(const Traffic& traffic, const FastDecomposition& decomposition, int rank,
                StepWriter& writer);

// What "auto" must know of a node: the most that any one of its ranks sends or receives.
struct Peaks {
  explicit Peaks(const Traffic& traffic);
  Peaks() = default;

  Bytes local = 0, remote = 0, total = 0;
  Bytes mean_remote = 0;  // over the node's ranks, in the busier direction
  std::int64_t remote_receivers = 0, remote_senders = 0;
};

// Raises `longest` to the node's counts. It has the largest count of each shift within nodes, and
// then between them.
void note_shifts(const Traffic& traffic, std::span<Bytes> longest);

// What every rank knows of the whole traffic.
struct Survey {
  Matrix sums;
  std::vector<Peaks> peaks;        // by node; only "auto" needs these and the shifts
  std::span<const Bytes> longest;  // from note_shifts(); without them "spread" is not considered
};

// Chooses the algorithm for "auto". If the result is FAST, `decomposition` has been made.
ms_alltoall_algorithm cheapest(const Traffic& traffic, const Survey& survey,
                               const ms_alltoall_options& options,
                               std::optional<FastDecomposition>& decomposition);

// Writes the rank's steps, and returns their algorithm. It may use up the survey's sums.
ms_alltoall_algorithm write_plan(const Traffic& traffic, const Survey& survey,
                                 const ms_alltoall_options& options, StepWriter& writer);

}  // namespace ms::alltoall
