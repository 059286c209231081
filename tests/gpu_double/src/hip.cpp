// HIP's face. On an NVIDIA machine it is there only for CuPy, and has CUDA's rules.
#include "runtime.hpp"

namespace gpu_double {
namespace {

constexpr Layout kSinceRocm6{1472, 288, 308, 320, 360, 388, 624, 584};
constexpr Layout kBeforeRocm6{792, 256, 276, 280, 328, 336, 344, 368};

int properties_with_name(char* properties, int device, Layout layout, size_t name_offset) {
  if (int status = device_properties(properties, device, layout)) return status;
  architecture().copy(properties + name_offset, 255);
  return kSuccess;
}

int device_attribute(int* value, int attribute, int device) {
  constexpr int kComputeMajor = 23, kComputeMinor = 61, kProcessorCount = 63, kWarpSize = 87;
  if (!is_device(device)) return kInvalidDevice;
  switch (attribute) {
    case kComputeMajor:
      return answer(value, compute_capability().major);
    case kComputeMinor:
      return answer(value, compute_capability().minor);
    case kProcessorCount:
      return answer(value, kProcessors);
    case kWarpSize:
      return answer(value, warp_size());
    default:
      violation("device attribute %d is not modelled", attribute);
  }
}

int allocate_with_flags(void** pointer, size_t bytes, unsigned flags) {
  constexpr unsigned kDefault = 0, kFineGrained = 1, kUncached = 3;
  if (flags == kDefault) return allocate(pointer, bytes, Kind::kDevice);
  if (flags == kFineGrained) return allocate(pointer, bytes, Kind::kFineGrained);
  if (flags != kUncached || !setting("GPU_DOUBLE_UNCACHED_MEMORY", 1)) return kInvalidValue;
  return allocate(pointer, bytes, Kind::kUncached);
}

// CuPy never calls it and mpistream does, which therefore cannot use HIP on an NVIDIA machine.
int init(unsigned flags) { return flags ? kInvalidValue : kIsHip ? kSuccess : kNoDevice; }

int runtime_version() { return setting("GPU_DOUBLE_HIP_VERSION", 70051831); }

}  // namespace

#define HIP_CALL(name, ...) GPU_DOUBLE_DEFINE(hip##name, __VA_ARGS__)
#define HIP_SHARED_CALL(cuda, name, ...) HIP_CALL(name, __VA_ARGS__)
GPU_DOUBLE_RUNTIME_ERRORS(hip)
GPU_DOUBLE_COMMON_CALLS(HIP_SHARED_CALL)
GPU_DOUBLE_DRIVER_CALLS(HIP_SHARED_CALL)
GPU_DOUBLE_RUNTIME_CALLS(HIP_CALL)
// clang-format off
HIP_CALL(Init, kDriver, (unsigned flags), init(flags))
HIP_CALL(RuntimeGetVersion, kDriver, (int* version), answer(version, runtime_version()))
HIP_CALL(DriverGetVersion, kDriver, (int* version), answer(version, runtime_version()))
HIP_CALL(DeviceGetAttribute, kDriver, (int* value, int which, int d),
         device_attribute(value, which, d))
HIP_CALL(GetDevicePropertiesR0600, kDriver, (char* p, int d),
         properties_with_name(p, d, kSinceRocm6, 1160))
HIP_CALL(GetDeviceProperties, kDriver, (char* p, int d),
         properties_with_name(p, d, kBeforeRocm6, 396))
HIP_CALL(ExtMallocWithFlags, kContext, (void** p, size_t n, unsigned flags),
         allocate_with_flags(p, n, flags))
HIP_CALL(HostMalloc, kContext, (void** p, size_t n, unsigned), allocate(p, n, Kind::kPinned))
HIP_CALL(HostFree, kContext, (void* p), free_memory(p))
HIP_CALL(StreamGetCaptureInfo, kHealth, (void* s, int* state, uint64_t* id),
         capture_info(s, state, id, nullptr, nullptr, nullptr))
HIP_CALL(GraphInstantiate, kContext, (void** x, void* g, void**, char*, size_t),
         graph_instantiate(x, g, 0))
// clang-format on

GPU_DOUBLE_EXPORT int hipGetStreamDeviceId(void* stream) {
  int device;
  return check(Needs::kDriver) || stream_device(stream, &device) ? -1 : device;
}

// Some of CuPy's modules announce machine code as they load. None of it can be launched.
GPU_DOUBLE_EXPORT const void* __hipRegisterFatBinary(const void* binary) { return binary; }
GPU_DOUBLE_EXPORT void __hipRegisterFunction() {}
GPU_DOUBLE_EXPORT void __hipUnregisterFatBinary() {}

// clang-format off
#define X GPU_DOUBLE_UNMODELLED
X(__hipPopCallConfiguration) X(__hipPushCallConfiguration) X(hipCreateSurfaceObject)
X(hipDestroySurfaceObject) X(hipDeviceDisablePeerAccess) X(hipDeviceEnablePeerAccess)
X(hipDeviceGetByPCIBusId) X(hipDeviceGetLimit) X(hipGraphDebugDotPrint) X(hipLaunchKernel)
X(hipMemAdvise) X(hipMemPrefetchAsync) X(hipMemcpyPeer) X(hipModuleGetGlobal) X(hipModuleLoad)
X(hipOccupancyMaxActiveBlocksPerMultiprocessor) X(hipOccupancyMaxPotentialBlockSize)
X(hipStreamAddCallback)
#undef X
// clang-format on

}  // namespace gpu_double
