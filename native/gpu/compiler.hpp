// Compiles GPU code at run time with NVRTC or hipRTC, and caches it on disk. A build therefore
// needs no GPU toolkit, and serves every vendor and architecture.
#pragma once

#include <span>
#include <string>

#include "gpu/driver.hpp"

namespace ms::gpu {

struct Source {
  const char* name;
  const char* text;
};

// Adds a library to try as the compiler, after those on the loader's path.
void add_compiler(std::string path);

// Compiles the first source, which may include the others, for that GPU. Returns the loaded module.
Handle compile_and_load(Place place, std::span<const Source> sources);

}  // namespace ms::gpu
