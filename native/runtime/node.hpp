#pragma once

#include <string>
#include <vector>

#include "base/mpi.hpp"
#include "mpistream_runtime.h"

namespace ms {

// Describes the ranks that share this rank's machine.
struct Node {
  struct Member {
    int rank;
    ms_memory_name memory;
  };

  // This is collective, and blocks in MPI. A `ranks_per_node` of 0 means the physical nodes.
  static Node survey(const ms_group& group, int ranks_per_node);

  std::vector<Member> members;  // in order of rank, including this rank
  int own_index = 0;
  std::string obstacle;     // why they cannot share memory, if they cannot
  std::vector<int> labels;  // each rank's node, as the planners should see it
};

}  // namespace ms
