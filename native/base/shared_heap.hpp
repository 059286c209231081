// The user's arrays in shared memory. A forked child has private copies, as they were at the fork.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "base/shared_file.hpp"

namespace ms::shared_heap {

void* allocate(std::size_t bytes);
void free(void* address);

// Both spare the copy. The second is for this thread's forks, if the parent waits for the exec.
void withhold_from_children(void* address);
void expect_exec(bool is_expected);

struct Position {
  Extent extent;         // of the allocation, in the process's shared file
  std::uint64_t offset;  // within it
};

std::optional<Position> allocation_of(const std::byte* address);

// Where `memory` lies in the process's shared file, if it came from allocate().
std::optional<Extent> locate(std::span<const std::byte> memory);

}  // namespace ms::shared_heap
