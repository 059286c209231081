// Reads the MPISTREAM_* variables, and what launchers say about the job. Every call reads the
// environment afresh, and throws if a variable has an invalid value.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ms::settings {

// Returns the value or the default. `name` has no prefix.
std::string read(std::string_view name);
// Returns zero if the variable is not set and has no default.
double number(std::string_view name);
// Checks a caller's argument as if it were the variable's value.
void check_choice(std::string_view name, std::string_view argument, std::string_view value);
void check_all();

// These two count the whole job, whatever the communicator.
std::optional<int> launcher_rank_on_node();
int launcher_ranks_on_node();

}  // namespace ms::settings
