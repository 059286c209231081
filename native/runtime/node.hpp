#pragma once

#include <string>
#include <vector>

#include "base/mpi.hpp"
#include "mpistream_runtime.h"

namespace ms {

// The ranks that share this one's machine.
struct Node {
  struct Member {
    int rank;
    ms_memory_name memory;
  };

  // Collective, and blocks in MPI. A `ranks_per_node` of 0 takes the nodes as they are.
  static Node survey(const ms_group& group, int ranks_per_node);

  std::vector<Member> members;  // in order of rank, and with this one
  int own_index = 0;
  std::string obstacle;     // why they cannot share memory, if they cannot
  std::vector<int> labels;  // of each rank's node, as planners should see it
};

}  // namespace ms
