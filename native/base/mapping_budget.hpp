// A process that reaches vm.max_map_count crashes in whatever next needs a mapping: MPI, malloc or
// a new thread. So we stop short of it.
#pragma once

#include <optional>
#include <string>

namespace ms::mapping_budget {

// Call before making `count` mappings. Returns the reason not to, if there is one.
std::optional<std::string> take(long count);

// Call after giving some up.
void note_release() noexcept;

}  // namespace ms::mapping_budget
