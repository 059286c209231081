// Allocates the user's arrays in shared memory, on any thread. A forked child gets private copies.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "base/shared_file.hpp"

namespace ms::shared_heap {

void* allocate(std::size_t bytes);
void free(void* address);

// Both avoid the copy at a fork. A child cannot touch a withheld allocation. expect_exec() applies
// to the calling thread's forks, and is safe only if the parent waits for the child's exec.
void withhold_from_children(void* address);
void expect_exec(bool is_expected);

struct Position {
  Extent extent;         // of the allocation, in the process's shared file
  std::uint64_t offset;  // within it
};

std::optional<Position> allocation_of(const std::byte* address);

// Returns where `memory` lies in the process's shared file, if it came from allocate().
std::optional<Extent> locate(std::span<const std::byte> memory);

}  // namespace ms::shared_heap
