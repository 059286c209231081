// CUDA's face: explicit initialisation, and a current context for each thread.
#include "calls.hpp"

namespace gpu_double {
namespace {

struct Context {};

Context contexts[kMostDevices];

int retain(Context** context, int device) {
  if (!is_device(device)) return kInvalidDevice;
  create_context(device);
  return answer(context, &contexts[device]);
}

Context* current() { return current_device() < 0 ? nullptr : &contexts[current_device()]; }

int set_current(Context* context) {
  if (context && (context < contexts || context >= contexts + kMostDevices)) return kInvalidContext;
  make_current(context ? int(context - contexts) : -1);
  return kSuccess;
}

int context_of(void* stream, Context** context) {
  int device;
  if (int status = stream_device(stream, &device)) return status;
  return answer(context, &contexts[device]);
}

int context_state(int device, unsigned* flags, int* is_active) {
  if (!is_device(device)) return kInvalidDevice;
  *flags = 0;
  return answer(is_active, has_context(device));
}

}  // namespace

int finish_call(int status) { return status; }

int check(Needs needs) {
  if (!is_initialized()) return kNotInitialized;
  if (needs == Needs::kContext && !current()) return kInvalidContext;
  return needs == Needs::kDriver ? kSuccess : device_error.load();
}

GPU_DOUBLE_EXPORT int cuInit(unsigned flags) { return flags ? kInvalidValue : initialize(); }

GPU_DOUBLE_EXPORT int cuGetErrorString(int status, const char** text) {
  return answer(text, describe(status));
}

#define CUDA_CALL(cuda, hip, ...) GPU_DOUBLE_DEFINE(cuda, __VA_ARGS__)
GPU_DOUBLE_COMMON_CALLS(CUDA_CALL)
GPU_DOUBLE_DRIVER_CALLS(CUDA_CALL)
GPU_DOUBLE_DEFINE(cuDriverGetVersion, kDriver, (int* version), answer(version, driver_version()))
GPU_DOUBLE_DEFINE(cuStreamCreateWithPriority, kContext, (void** s, unsigned flags, int priority),
                  stream_create(s, flags, priority))
GPU_DOUBLE_DEFINE(cuStreamGetPriority, kHealth, (void* s, int* priority),
                  stream_priority(s, priority))
GPU_DOUBLE_DEFINE(cuGraphCreate, kDriver, (void** g, unsigned flags), graph_create(g, flags))
GPU_DOUBLE_DEFINE(cuGraphConditionalHandleCreate, kDriver,
                  (uint64_t* handle, void* g, void* context, unsigned value, unsigned flags),
                  condition_create(handle, g, context, value, flags))
GPU_DOUBLE_DEFINE(cuGraphAddNode_v2, kContext,
                  (void** node, void* g, void** before, void* edges, size_t n, void* parameters),
                  graph_add_node(node, g, before, edges, n, parameters))
GPU_DOUBLE_DEFINE(cuDevicePrimaryCtxRetain, kDriver, (Context * *c, int device), retain(c, device))
GPU_DOUBLE_DEFINE(cuCtxGetCurrent, kDriver, (Context * *c), answer(c, current()))
GPU_DOUBLE_DEFINE(cuCtxSetCurrent, kDriver, (Context * c), set_current(c))
GPU_DOUBLE_DEFINE(cuCtxGetDevice, kDriver, (int* device),
                  current() ? answer(device, current_device()) : kInvalidContext)
GPU_DOUBLE_DEFINE(cuStreamGetCtx, kDriver, (void* stream, Context** c), context_of(stream, c))
GPU_DOUBLE_DEFINE(cuDeviceGetAttribute, kDriver, (int* value, int which, int device),
                  cuda_device_attribute(value, which, device))
GPU_DOUBLE_DEFINE(cuDeviceGet, kDriver, (int* device, int ordinal),
                  is_device(ordinal) ? answer(device, ordinal) : kInvalidDevice)
GPU_DOUBLE_DEFINE(cuDevicePrimaryCtxGetState, kDriver,
                  (int device, unsigned* flags, int* is_active),
                  context_state(device, flags, is_active))

// clang-format off
#define X GPU_DOUBLE_UNMODELLED
X(cuMemAddressFree) X(cuMemAddressReserve) X(cuMemCreate) X(cuMemExportToShareableHandle)
X(cuMemGetAllocationGranularity) X(cuMemGetAllocationPropertiesFromHandle)
X(cuMemImportFromShareableHandle) X(cuMemMap) X(cuMemRelease) X(cuMemRetainAllocationHandle)
X(cuMemSetAccess) X(cuMemUnmap) X(cuMemsetD32Async) X(cuStreamWriteValue32)
#undef X
// clang-format on

}  // namespace gpu_double
