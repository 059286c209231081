// Keeps the process short of vm.max_map_count. At that limit it would crash in whatever next needs
// a mapping: MPI, malloc or a new thread. Any thread may call these functions.
#pragma once

#include <optional>
#include <string>

namespace ms::mapping_budget {

// Call this before making `count` mappings. Returns the reason if there is no room for them.
std::optional<std::string> take(long count);

void note_release() noexcept;  // Call this after unmapping.

}  // namespace ms::mapping_budget
