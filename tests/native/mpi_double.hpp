// The ten MPI calls that the core makes, between threads. As in a real library, a long or
// synchronous send stays in its sender's buffer until it is received.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "mpistream_core.h"

class World {
 public:
  explicit World(int ranks);

  [[nodiscard]] ms_mpi table(int rank);
  // No message is left unreceived, and no receive unmatched.
  [[nodiscard]] bool is_drained();

  // Sees each match record that is sent to rank 0, and may change it.
  std::function<void(std::string&)> tamper;

 private:
  struct Calls;
  struct Operation;
  using Operations = std::list<std::shared_ptr<Operation>>;

  struct Member {
    World* world = nullptr;
    int rank = 0;
    Operations arrived;
    Operations posted;
    int barriers = 0;
  };

  std::mutex mutex_;
  std::vector<Member> members_;
};
