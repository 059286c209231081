// Writes a matrix of loads as a sum of permutations, whose weights add up to its largest line.
#pragma once

#include "traffic.hpp"

namespace ms::alltoall {

struct Stages {
  std::vector<Bytes> bytes;
  std::vector<std::int32_t> peers;  // a permutation for each stage
};

// Adds idle time until every row and column has the same sum, and returns that.
Bytes pad(Matrix& loads);

Stages decompose(Matrix loads);
Stages decompose_by_textbook(Matrix loads);

}  // namespace ms::alltoall
