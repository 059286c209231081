// A grid cut into a block for each rank, and a checksum that does not depend on the cuts.
#pragma once

#include <mpi.h>

#include <Kokkos_Core.hpp>
#include <cinttypes>
#include <cstdio>
#include <string>
#include <vector>

#include "halo_block.hpp"

namespace mpistream {

// Where this rank's cells lie. Kernels capture it.
struct Block {
  Index size[kAxes];  // of the whole grid
  Index first[kAxes], owned[kAxes];
};

class Grid {
 public:
  // The first blocks of an axis take its remainder.
  Grid(const std::vector<int>& size, bool is_periodic) {
    const int axes = size.size();
    int ranks = 0, rank = 0, dims[kAxes] = {}, here[kAxes] = {};
    const int periodic[kAxes] = {is_periodic, is_periodic, is_periodic};
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Dims_create(ranks, axes, dims);
    MPI_Cart_create(MPI_COMM_WORLD, axes, dims, periodic, 1, &cart);
    MPI_Comm_rank(cart, &rank);
    MPI_Cart_coords(cart, rank, axes, here);
    for (int axis = 0; axis < axes; ++axis) {
      const int share = size[axis] / dims[axis], remainder = size[axis] % dims[axis];
      block.size[axis] = size[axis];
      block.first[axis] = here[axis] * share + std::min(here[axis], remainder);
      block.owned[axis] = share + (here[axis] < remainder ? 1 : 0);
      name += (axis == 0 ? "" : "x") + std::to_string(size[axis]);
    }
  }
  Grid(const Grid&) = delete;
  Grid& operator=(const Grid&) = delete;
  ~Grid() { MPI_Comm_free(&cart); }

  std::uint64_t sum(std::uint64_t part) const {
    MPI_Allreduce(MPI_IN_PLACE, &part, 1, MPI_UINT64_T, MPI_SUM, cart);
    return part;
  }

  std::string checksum(std::uint64_t part) const {
    char digits[17];
    std::snprintf(digits, sizeof digits, "%016" PRIx64, sum(part));
    return digits;
  }

  MPI_Comm cart = MPI_COMM_NULL;
  Block block{};
  std::string name;
};

// One step of SplitMix64.
KOKKOS_INLINE_FUNCTION std::uint64_t mix(std::uint64_t x) {
  x += 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

}  // namespace mpistream
