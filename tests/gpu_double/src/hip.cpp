// HIP's face: a current device and a last error for each thread, and hipRTC.
#include <cstring>
#include <utility>

#include "calls.hpp"
#include "compiler.hpp"

namespace gpu_double {
namespace {

thread_local int last_error;

int set_device(int device) {
  if (!is_device(device)) return kInvalidDevice;
  make_current(device);
  return kSuccess;
}

int allocate_with_flags(void** pointer, size_t bytes, unsigned flags) {
  constexpr unsigned kDefault = 0, kFineGrained = 1, kUncached = 3;
  if (flags == kDefault) return allocate(pointer, bytes, Kind::kDevice);
  if (flags == kFineGrained) return allocate(pointer, bytes, Kind::kFineGrained);
  if (flags != kUncached || !setting("GPU_DOUBLE_UNCACHED_MEMORY", 1)) return kInvalidValue;
  return allocate(pointer, bytes, Kind::kUncached);
}

// The size of hipDeviceProp_t, and the offsets of the fields that are filled in.
struct Layout {
  size_t bytes, warp_size, most_threads, version, processors, pci_bus, architecture;
};
constexpr Layout kSinceRocm6{1472, 308, 320, 360, 388, 584, 1160};
constexpr Layout kBeforeRocm6{792, 276, 280, 328, 336, 368, 396};

int device_properties(char* properties, int device, Layout at) {
  if (!properties) return kInvalidValue;
  if (!is_device(device)) return kInvalidDevice;
  auto put = [=](size_t offset, auto value) {
    std::memcpy(properties + offset, &value, sizeof value);
  };
  std::memset(properties, 0, at.bytes);
  std::strcpy(properties, "GPU double");
  put(at.warp_size, 64);
  put(at.most_threads, 1024);
  put(at.version, compute_capability());
  put(at.processors, kProcessors);
  put(at.pci_bus, pci_bus(device));
  architecture().copy(properties + at.architecture, 255);
  return kSuccess;
}

int runtime_version() { return setting("GPU_DOUBLE_HIP_VERSION", 70051831); }

}  // namespace

// The error stays until it is fetched, so whoever checks next takes it for their own.
int finish_call(int status) {
  if (status != kSuccess && status != kNotReady) last_error = status;
  return status;
}

int check(Needs needs) {
  if (device_count() == 0) return kNoDevice;
  if (current_device() < 0) make_current(0);
  return needs == Needs::kDriver ? kSuccess : device_error.load();
}

GPU_DOUBLE_EXPORT const char* hipGetErrorString(int status) { return describe(status); }
GPU_DOUBLE_EXPORT int hipGetLastError() { return std::exchange(last_error, kSuccess); }
GPU_DOUBLE_EXPORT int hipPeekAtLastError() { return last_error; }

#define HIP_CALL(cuda, hip, ...) GPU_DOUBLE_DEFINE(hip, __VA_ARGS__)
GPU_DOUBLE_CALLS(HIP_CALL)
GPU_DOUBLE_DEFINE(hipInit, kDriver, (unsigned flags), flags ? kInvalidValue : kSuccess)
GPU_DOUBLE_DEFINE(hipGetDevice, kDriver, (int* device), answer(device, current_device()))
GPU_DOUBLE_DEFINE(hipSetDevice, kDriver, (int device), set_device(device))
GPU_DOUBLE_DEFINE(hipExtMallocWithFlags, kContext, (void** p, size_t n, unsigned flags),
                  allocate_with_flags(p, n, flags))
GPU_DOUBLE_DEFINE(hipGetDevicePropertiesR0600, kDriver, (char* properties, int device),
                  device_properties(properties, device, kSinceRocm6))
GPU_DOUBLE_DEFINE(hipGetDeviceProperties, kDriver, (char* properties, int device),
                  device_properties(properties, device, kBeforeRocm6))
GPU_DOUBLE_DEFINE(hipRuntimeGetVersion, kDriver, (int* version), answer(version, runtime_version()))
GPU_DOUBLE_DEFINE(hipDriverGetVersion, kDriver, (int* version), answer(version, runtime_version()))

}  // namespace gpu_double

GPU_DOUBLE_COMPILER_FACE(hiprtc, Code, true)
