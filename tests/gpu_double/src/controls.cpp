// Calls back into the application, and the controls that tests call through ctypes.
#include <cstring>

#include "engine.hpp"

namespace gpu_double {

static thread_local const char* callback_role = nullptr;

void call_back(const char* role, void (*function)(void*), void* argument) {
  callback_role = role;
  function(argument);
  callback_role = nullptr;
}

void refuse_in_callback(const char* call) {
  if (callback_role) violation("%s called the driver: %s", callback_role, call);
}

int launch_host_function(void* stream, void (*function)(void*), void* argument) {
  if (!function) return kInvalidValue;
  return submit_host_function(stream, [=] { call_back("a host function", function, argument); });
}

GPU_DOUBLE_EXPORT int64_t gpu_double_statistic(const char* name) {
#define GPU_DOUBLE_MATCH(field) \
  if (!std::strcmp(name, #field)) return statistics.field;
  GPU_DOUBLE_STATISTICS(GPU_DOUBLE_MATCH)
  violation("no statistic is named %s", name);
}

GPU_DOUBLE_EXPORT const char* gpu_double_memory_kind(const void* address) {
  return memory_kind(address);
}

GPU_DOUBLE_EXPORT void gpu_double_inject_error(int status) { device_error = status; }

// The function stands for a kernel, so it may touch device memory.
GPU_DOUBLE_EXPORT int gpu_double_launch_function(void* stream, void (*function)(size_t),
                                                 size_t argument) {
  if (device_error) return device_error;
  return submit(stream, [=] { function(argument); }, &statistics.kernel_launches);
}

}  // namespace gpu_double
