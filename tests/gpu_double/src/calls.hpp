// The calls that the vendors share.
#pragma once

#include "engine.hpp"

namespace gpu_double {

// What must hold before a call. CUDA takes the context of a stream or event from its handle.
enum class Needs { kDriver, kHealth, kContext };

// Each face defines these.
[[gnu::visibility("hidden")]] int check(Needs needs);
[[gnu::visibility("hidden")]] int finish_call(int status);

inline int copy_and_wait(void* to, const void* from, size_t bytes) {
  if (int status = check_synchronous_copy()) return status;
  int status = copy(to, Side::kEither, from, Side::kEither, bytes, nullptr);
  return status ? status : stream_synchronize(nullptr);
}

}  // namespace gpu_double

#define GPU_DOUBLE_DEFINE(name, needs, parameters, ...) \
  GPU_DOUBLE_EXPORT int name parameters {               \
    refuse_in_callback(#name);                          \
    int status = check(Needs::needs);                   \
    return finish_call(status ? status : __VA_ARGS__);  \
  }

// X(CUDA's symbol, HIP's symbol, needs, parameters, body)
// clang-format off
#define GPU_DOUBLE_CALLS(X) \
  X(cuDeviceGetCount, hipGetDeviceCount, kDriver, (int* n), count_devices(n)) \
  X(cuDeviceGetPCIBusId, hipDeviceGetPCIBusId, kDriver, (char* text, int n, int d), \
    pci_address(text, n, d)) \
  X(cuDeviceCanAccessPeer, hipDeviceCanAccessPeer, kDriver, (int* can, int d, int peer), \
    can_access_peer(can, d, peer)) \
  X(cuCtxSynchronize, hipDeviceSynchronize, kContext, (), device_synchronize()) \
  X(cuMemAlloc_v2, hipMalloc, kContext, (void** p, size_t n), allocate(p, n, Kind::kDevice)) \
  X(cuMemAllocManaged, hipMallocManaged, kContext, (void** p, size_t n, unsigned), \
    allocate(p, n, Kind::kManaged)) \
  X(cuMemAllocAsync, hipMallocAsync, kContext, (void** p, size_t n, void*), \
    allocate(p, n, Kind::kPool)) \
  X(cuMemFree_v2, hipFree, kContext, (void* p), free_memory(p)) \
  X(cuMemFreeAsync, hipFreeAsync, kContext, (void* p, void* s), free_in_stream(p, s)) \
  X(cuMemGetAddressRange_v2, hipMemGetAddressRange, kContext, (void** base, size_t* n, void* p), \
    address_range(base, n, p)) \
  X(cuPointerGetAttribute, hipPointerGetAttribute, kDriver, (void* value, int which, void* p), \
    pointer_attribute(value, which, p)) \
  X(cuMemHostRegister_v2, hipHostRegister, kContext, (void* p, size_t n, unsigned flags), \
    host_register(p, n, flags)) \
  X(cuMemHostUnregister, hipHostUnregister, kContext, (void* p), host_unregister(p)) \
  X(cuMemHostGetDevicePointer_v2, hipHostGetDevicePointer, kContext, \
    (void** out, void* p, unsigned flags), host_on_device(out, p, flags)) \
  X(cuIpcGetMemHandle, hipIpcGetMemHandle, kContext, (IpcHandle* h, void* p), ipc_export(h, p)) \
  X(cuIpcOpenMemHandle_v2, hipIpcOpenMemHandle, kContext, (void** p, IpcHandle h, unsigned flags), \
    ipc_open(p, h, flags)) \
  X(cuIpcCloseMemHandle, hipIpcCloseMemHandle, kContext, (void* p), ipc_close(p)) \
  X(cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync, kContext, (void* to, void* from, size_t n, void* s), \
    copy(to, Side::kDevice, from, Side::kHost, n, s)) \
  X(cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync, kContext, (void* to, void* from, size_t n, void* s), \
    copy(to, Side::kHost, from, Side::kDevice, n, s)) \
  X(cuMemcpyDtoDAsync_v2, hipMemcpyDtoDAsync, kContext, (void* to, void* from, size_t n, void* s), \
    copy(to, Side::kDevice, from, Side::kDevice, n, s)) \
  X(cuMemcpy, hipMemcpy, kContext, (void* to, void* from, size_t n), copy_and_wait(to, from, n)) \
  X(cuMemsetD8Async, hipMemsetD8Async, kContext, (void* p, unsigned char v, size_t n, void* s), \
    fill(p, v, n, s)) \
  X(cuModuleLoadData, hipModuleLoadData, kContext, (void** m, const void* image), \
    module_load(m, image)) \
  X(cuModuleGetFunction, hipModuleGetFunction, kContext, (void** f, void* m, const char* name), \
    module_function(f, m, name)) \
  X(cuFuncGetAttribute, hipFuncGetAttribute, kContext, (int* value, int which, void* f), \
    function_attribute(value, which, f)) \
  X(cuLaunchKernel, hipModuleLaunchKernel, kContext, \
    (void* f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, \
     unsigned shared, void* s, void** values, void** extra), \
    launch(f, gx, gy, gz, bx, by, bz, shared, s, values, extra)) \
  X(cuLaunchHostFunc, hipLaunchHostFunc, kHealth, (void* s, void (*f)(void*), void* argument), \
    launch_host_function(s, f, argument)) \
  X(cuStreamCreate, hipStreamCreateWithFlags, kContext, (void** s, unsigned flags), \
    stream_create(s, flags)) \
  X(cuStreamDestroy_v2, hipStreamDestroy, kHealth, (void* s), stream_destroy(s)) \
  X(cuStreamQuery, hipStreamQuery, kHealth, (void* s), stream_query(s)) \
  X(cuStreamSynchronize, hipStreamSynchronize, kHealth, (void* s), stream_synchronize(s)) \
  X(cuStreamWaitEvent, hipStreamWaitEvent, kHealth, (void* s, void* e, unsigned flags), \
    stream_wait_event(s, e, flags)) \
  X(cuEventCreate, hipEventCreateWithFlags, kContext, (void** e, unsigned flags), \
    event_create(e, flags)) \
  X(cuEventDestroy_v2, hipEventDestroy, kHealth, (void* e), event_destroy(e)) \
  X(cuEventRecord, hipEventRecord, kHealth, (void* e, void* s), event_record(e, s)) \
  X(cuEventQuery, hipEventQuery, kHealth, (void* e), event_query(e)) \
  X(cuEventSynchronize, hipEventSynchronize, kHealth, (void* e), event_synchronize(e)) \
  X(cuStreamIsCapturing, hipStreamIsCapturing, kHealth, (void* s, int* state), \
    is_capturing(s, state)) \
  X(cuStreamGetCaptureInfo_v2, hipStreamGetCaptureInfo_v2, kHealth, \
    (void* s, int* state, uint64_t* id, void** g, const void** nodes, size_t* n), \
    capture_info(s, state, id, g, nodes, n)) \
  X(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, kDriver, (int* mode), \
    exchange_capture_mode(mode)) \
  X(cuUserObjectCreate, hipUserObjectCreate, kDriver, \
    (void** o, void* p, void (*destroy)(void*), unsigned n, unsigned flags), \
    user_object_create(o, p, destroy, n, flags)) \
  X(cuUserObjectRetain, hipUserObjectRetain, kDriver, (void* o, unsigned n), \
    user_object_retain(o, n)) \
  X(cuUserObjectRelease, hipUserObjectRelease, kDriver, (void* o, unsigned n), \
    user_object_release(o, n)) \
  X(cuGraphRetainUserObject, hipGraphRetainUserObject, kDriver, \
    (void* g, void* o, unsigned n, unsigned flags), graph_retain_user_object(g, o, n, flags)) \
  X(cuStreamBeginCapture_v2, hipStreamBeginCapture, kHealth, (void* s, int mode), \
    begin_capture(s, mode)) \
  X(cuStreamEndCapture, hipStreamEndCapture, kHealth, (void* s, void** g), end_capture(s, g)) \
  X(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags, kContext, \
    (void** x, void* g, unsigned long long flags), graph_instantiate(x, g, flags)) \
  X(cuGraphLaunch, hipGraphLaunch, kContext, (void* x, void* s), graph_launch(x, s)) \
  X(cuGraphDestroy, hipGraphDestroy, kHealth, (void* g), graph_destroy(g)) \
  X(cuGraphExecDestroy, hipGraphExecDestroy, kHealth, (void* x), graph_exec_destroy(x))
// clang-format on
