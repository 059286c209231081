// Runs a grid on the calling thread.
#pragma once

#include <vector>

#include "engine.hpp"
#include "kernel_abi.hpp"

namespace gpu_double {

struct Module {
  void* library;
  int device;
  bool has_barriers;
  Place* (*find_place)();
  Range image;
  size_t shared_bytes;  // its thread-local storage
  bool has_fixed_block_size;
  bool is_loaded = true;
};

struct alignas(16) ParameterUnit {
  char bytes[16];
};

struct Grid {
  const Module* module;
  const Entry* entry;
  Triple size, block_size;
  std::vector<ParameterUnit> parameters;  // a pointer to each value, then the values
};

extern const Hooks kHooks;
void run_grid(Grid& grid);

}  // namespace gpu_double
