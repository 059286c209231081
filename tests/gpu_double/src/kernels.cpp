// Modules, functions and launches.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "blocks.hpp"
#include "thread_sanitizer.hpp"

namespace gpu_double {
namespace {

constexpr size_t kMostParameterBytes = 4096;

struct Function {
  const Module* module;
  const Entry* entry;
};

int measure(dl_phdr_info* object, size_t, void* data) {
  auto& module = *static_cast<Module*>(data);
  if (object->dlpi_addr != module.image.begin) return 0;
  for (int i = 0; i < object->dlpi_phnum; ++i) {
    const auto& segment = object->dlpi_phdr[i];
    if (segment.p_type == PT_TLS) module.shared_bytes = segment.p_memsz;
    if (segment.p_type == PT_LOAD)
      module.image.end = object->dlpi_addr + segment.p_vaddr + segment.p_memsz;
  }
  return 1;
}

unsigned most_threads(const Function& function) {
  static const unsigned with_barriers = setting("GPU_DOUBLE_BARRIER_THREADS", 4);
  const Module& module = *function.module;
  return module.has_barriers && !module.has_fixed_block_size ? with_barriers : 1024;
}

size_t units(size_t bytes) { return (bytes + sizeof(ParameterUnit) - 1) / sizeof(ParameterUnit); }

std::vector<ParameterUnit> copy_parameters(const Entry& entry, void** parameters) {
  size_t at = units(entry.parameter_count * sizeof(void*)), total = at;
  for (size_t i = 0; i < entry.parameter_count; ++i) total += units(entry.parameter_sizes[i]);
  if (total - at > units(kMostParameterBytes)) violation("a kernel's parameters exceed 4 KiB");
  std::vector<ParameterUnit> copies(total);
  for (size_t i = 0; i < entry.parameter_count; at += units(entry.parameter_sizes[i++])) {
    reinterpret_cast<void**>(copies.data())[i] =
        std::memcpy(&copies[at], parameters[i], entry.parameter_sizes[i]);
  }
  return copies;
}

}  // namespace

int module_load(void** handle, const void* image) {
  ImageHeader header;
  std::memcpy(&header, image, sizeof header);
  if (header.magic != kImageMagic) return kInvalidImage;
  auto processor = [](std::string name) { return name.substr(0, name.find(':')); };
  if (processor(header.architecture) != processor(architecture())) return kNoBinaryForGpu;
  require_idle_device("a module load");
  int file = memfd_create("gpu-double-module", MFD_CLOEXEC);  // Stays open, so its name is unique.
  if (write(file, static_cast<const char*>(image) + sizeof header, header.bytes) < 0)
    return kOutOfMemory;
  void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  if (!library) violation("a module did not load: %s", dlerror());
  *static_cast<Hooks*>(dlsym(library, "gpu_double_hooks")) = kHooks;
  link_map* map;
  dlinfo(library, RTLD_DI_LINKMAP, &map);
  auto find_place = reinterpret_cast<Place* (*)()>(dlsym(library, "gpu_double_find_place"));
  *handle = new Module{library,
                       current_device(),
                       header.has_barriers != 0,
                       find_place,
                       {map->l_addr, 0},
                       0,
                       header.has_fixed_block_size != 0};
  dl_iterate_phdr(measure, *handle);
  ++statistics.module_loads;
  return kSuccess;
}

// The code stays mapped, for launches that are still queued.
int module_unload(void* handle) {
  auto* module = static_cast<Module*>(handle);
  return module && std::exchange(module->is_loaded, false) ? kSuccess : kInvalidHandle;
}

int module_function(void** function, void* handle, const char* name) {
  auto* module = static_cast<Module*>(handle);
  if (!module || !module->is_loaded) return kInvalidHandle;
  void* entry = dlsym(module->library, (std::string("gpu_double_entry_") + name).c_str());
  if (!entry || !dlsym(module->library, name)) return kNotFound;  // It must be extern "C".
  *function = new Function{module, static_cast<Entry*>(entry)};
  return kSuccess;
}

int function_attribute(int* value, int attribute, void* function) {
  if (!function) return kInvalidHandle;
  if (attribute != 0) violation("function attribute %d is not modelled", attribute);
  *value = most_threads(*static_cast<Function*>(function));
  return kSuccess;
}

bool is_launchable(Triple grid, Triple block, unsigned most_threads) {
  uint64_t threads = uint64_t{block.x} * block.y * block.z;
  if (!threads || threads > most_threads || block.z > 64) return false;
  return grid.x && grid.y && grid.z && grid.y <= 65535 && grid.z <= 65535;
}

std::optional<Work> kernel_work(void* handle, Triple size, Triple block_size, void** parameters) {
  auto* function = static_cast<Function*>(handle);
  if (!function || !is_launchable(size, block_size, most_threads(*function))) return std::nullopt;
  statistics.most_blocks = std::max<int64_t>(statistics.most_blocks, size.x * size.y * size.z);
  // The sanitizer cannot see that the pointer's count orders each run before the deletion.
  const auto destroy = [](Grid* old) {
    if (is_sanitized()) __tsan_acquire(old);
    delete old;
  };
  std::shared_ptr<Grid> grid(new Grid{function->module, function->entry, size, block_size,
                                      copy_parameters(*function->entry, parameters)},
                             destroy);
  return [grid] {
    run_grid(*grid);
    if (is_sanitized()) __tsan_release(grid.get());
  };
}

int launch(void* handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
           unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
           void** parameters, void** extra) {
  auto* function = static_cast<Function*>(handle);
  int device;
  if (int status = stream_device(stream, &device)) return status;
  if (!function || !function->module->is_loaded) return kInvalidHandle;
  if (function->module->device != device || device != current_device()) return kInvalidHandle;
  if (shared_bytes || extra)
    violation("dynamic shared memory and packed parameters are not modelled");
  auto work =
      kernel_work(handle, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, parameters);
  return work ? submit(stream, *work, &statistics.kernel_launches) : kInvalidValue;
}

}  // namespace gpu_double
