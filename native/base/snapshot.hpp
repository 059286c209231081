// A private copy of shared pages, for a forked child to have in their place. The kernel cannot
// copy them on write, as it does other memory, because peers write them too.
#pragma once

#include <span>
#include <vector>

#include "base/shared_file.hpp"

namespace ms {

class Snapshot {
 public:
  using Sources = std::vector<std::span<std::byte>>;  // whole pages

  // Before a fork. It writes only the pages that differ from what it holds. So zeros take no
  // memory, and children share whatever has not changed between their forks.
  void take(Sources sources);

  // In the child: moves the copies over their sources. False if memory ran out, here or above.
  [[nodiscard]] bool install();

  [[nodiscard]] std::size_t bytes() const { return copy_.pages().size(); }

 private:
  Sources sources_;
  Mapping copy_;
};

}  // namespace ms
