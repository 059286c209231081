// What the engine and a compiled module agree on. Modules have no standard headers.
#ifndef GPU_DOUBLE_KERNEL_ABI_HPP
#define GPU_DOUBLE_KERNEL_ABI_HPP

namespace gpu_double {

struct Triple {
  unsigned x, y, z;
};

struct Place {
  Triple thread, block, block_size, grid_size;
};

struct Hooks {
  unsigned (*barrier)(int site, bool vote);  // returns how many threads voted true
  void (*load)(unsigned long address, unsigned long bytes);
  void (*store)(unsigned long address, unsigned long bytes);
  void (*fault)(const char* rule);
  void (*before_atomic)(const void* word, bool writes, int order, int scope);
  void (*after_atomic)(const void* word, bool reads, int order, int scope);
  void (*fence)();  // of system scope
  void (*set_condition)(unsigned long long handle, unsigned value);
};

struct Entry {
  unsigned long parameter_count;
  const unsigned long* parameter_sizes;
  void (*run)(void** parameters);
};

// A shared object follows it.
struct ImageHeader {
  unsigned long magic, bytes, has_barriers, has_fixed_block_size;
  char architecture[40];
};
constexpr unsigned long kImageMagic = 0x656c62756f647067;

}  // namespace gpu_double

#endif
