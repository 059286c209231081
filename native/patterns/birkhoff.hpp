// Birkhoff's decomposition: writes a matrix of loads as a weighted sum of permutations, or stages.
// The weights add up to the largest sum of any row or column.
#pragma once

#include "traffic.hpp"

namespace ms::alltoall {

struct Stages {
  std::vector<Bytes> bytes;
  std::vector<std::int32_t> peers;  // a permutation for each stage
};

// A stage as one node sees it.
struct Stage {
  Bytes bytes;
  int to, from;
};

// Pads the loads with idle time until all rows and columns have the same sum, and returns that sum.
Bytes pad(Matrix loads);

// These use the loads up.
Stages decompose(Matrix loads);
std::vector<Stage> decompose_for(int node, Matrix loads);
Stages decompose_by_textbook(Matrix loads);

}  // namespace ms::alltoall
