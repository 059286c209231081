#pragma once

#include <span>
#include <string>

#include "gpu/driver.hpp"

namespace ms::gpu {

struct Source {
  const char* name;
  const char* text;
};

// One more file to try as the run-time compiler, after those on the loader's path.
void add_compiler(std::string path);

// Compiles the first source, which may include the others, for that very GPU, and loads it. So a
// build needs no GPU toolkit, and serves every vendor and architecture. The code is cached on disk.
Handle compile_and_load(Place place, std::span<const Source> sources);

}  // namespace ms::gpu
