// A private copy of shared pages, which a forked child gets in their place. The kernel's
// copy-on-write cannot do this, because peers write the pages too.
#pragma once

#include <span>
#include <vector>

#include "base/shared_file.hpp"

namespace ms {

class Snapshot {
 public:
  using Sources = std::vector<std::span<std::byte>>;  // whole pages

  // Call this before a fork. It writes only the pages that differ from the last snapshot, so zeros
  // take no memory, and children share whatever has not changed between their forks.
  void take(Sources sources);

  // In the child, moves the copies over their sources. Fails if this or take() ran out of memory.
  [[nodiscard]] bool install();

  [[nodiscard]] std::size_t bytes() const { return copy_.pages().size(); }

 private:
  Sources sources_;
  Mapping copy_;
};

}  // namespace ms
