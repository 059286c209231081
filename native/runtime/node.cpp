#include "runtime/node.hpp"

#include <cstdio>

#include "base/shared_file.hpp"

namespace ms {

Node Node::survey(const ms_group& group, int ranks_per_node) {
  const Mpi mpi(group.mpi);
  std::array<char, 256> failure{};
  const auto attempt = [&](auto step) {
    try {
      step();
    } catch (const Error& error) {
      std::snprintf(failure.data(), failure.size(), "%s", error.what());
    }
  };

  Member own{group.rank, {}};
  attempt([&] { own.memory = SharedFile::own()->name(); });
  Node node{mpi.gather_all(own, group.node, group.node_size), group.node_rank};

  // Each rank opens the next one's shared memory, which containers may forbid.
  const ms_memory_name& next = node.members[(group.node_rank + 1) % group.node_size].memory;
  if (next.pid != 0) attempt([&] { SharedFile::open(next); });
  const auto failures = mpi.gather_all(failure, group.node, group.node_size);
  for (int index = 0; index < group.node_size && node.obstacle.empty(); ++index) {
    if (failures[index][0] == '\0') continue;
    node.obstacle = text("rank ", node.members[index].rank,
                         " cannot use shared memory: ", failures[index].data());
  }

  if (ranks_per_node == 0) {
    const int label = node.obstacle.empty() ? node.members.front().rank : group.rank;
    node.labels = mpi.gather_all(label, mpi.comm(), group.size);
  } else {
    for (int rank = 0; rank < group.size; ++rank) node.labels.push_back(rank / ranks_per_node);
  }
  return node;
}

}  // namespace ms
