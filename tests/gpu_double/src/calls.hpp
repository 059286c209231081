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

inline int fill_in_legacy_stream(void* pointer, unsigned char value, size_t bytes) {
  if (int status = check_synchronous_copy()) return status;
  return fill(pointer, value, bytes, nullptr);
}

}  // namespace gpu_double

#define GPU_DOUBLE_DEFINE(name, needs, parameters, ...) \
  GPU_DOUBLE_EXPORT int name parameters {               \
    refuse_in_callback(#name);                          \
    int status = check(Needs::needs);                   \
    return finish_call(status ? status : __VA_ARGS__);  \
  }

// X(the CUDA driver's symbol, the symbol after "hip", needs, parameters, body)
// clang-format off
#define GPU_DOUBLE_DRIVER_CALLS(X) \
  X(cuMemGetAddressRange_v2, MemGetAddressRange, kContext, (void** base, size_t* n, void* p), \
    address_range(base, n, p)) \
  X(cuPointerGetAttribute, PointerGetAttribute, kDriver, (void* value, int which, void* p), \
    pointer_attribute(value, which, p)) \
  X(cuMemcpyHtoDAsync_v2, MemcpyHtoDAsync, kContext, (void* to, void* from, size_t n, void* s), \
    copy(to, Side::kDevice, from, Side::kHost, n, s)) \
  X(cuMemcpyDtoHAsync_v2, MemcpyDtoHAsync, kContext, (void* to, void* from, size_t n, void* s), \
    copy(to, Side::kHost, from, Side::kDevice, n, s)) \
  X(cuMemcpyDtoDAsync_v2, MemcpyDtoDAsync, kContext, (void* to, void* from, size_t n, void* s), \
    copy(to, Side::kDevice, from, Side::kDevice, n, s)) \
  X(cuMemsetD8Async, MemsetD8Async, kContext, (void* p, unsigned char v, size_t n, void* s), \
    fill(p, v, n, s)) \
  X(cuModuleLoadData, ModuleLoadData, kContext, (void** m, const void* image), \
    module_load(m, image)) \
  X(cuModuleGetFunction, ModuleGetFunction, kContext, (void** f, void* m, const char* name), \
    module_function(f, m, name)) \
  X(cuFuncGetAttribute, FuncGetAttribute, kContext, (int* value, int which, void* f), \
    function_attribute(value, which, f)) \
  X(cuLaunchKernel, ModuleLaunchKernel, kContext, \
    (void* f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, \
     unsigned shared, void* s, void** values, void** extra), \
    launch(f, gx, gy, gz, bx, by, bz, shared, s, values, extra)) \
  X(cuStreamGetCaptureInfo_v2, StreamGetCaptureInfo_v2, kHealth, \
    (void* s, int* state, uint64_t* id, void** g, const void** nodes, size_t* n), \
    capture_info(s, state, id, g, nodes, n)) \
  X(cuModuleUnload, ModuleUnload, kHealth, (void* m), module_unload(m))

// Likewise. CUDA's runtime has these too, with "cuda" for "hip".
#define GPU_DOUBLE_COMMON_CALLS(X) \
  X(cuDeviceGetCount, GetDeviceCount, kDriver, (int* n), count_devices(n)) \
  X(cuDeviceGetPCIBusId, DeviceGetPCIBusId, kDriver, (char* text, int n, int d), \
    pci_address(text, n, d)) \
  X(cuDeviceCanAccessPeer, DeviceCanAccessPeer, kDriver, (int* can, int d, int peer), \
    can_access_peer(can, d, peer)) \
  X(cuCtxSynchronize, DeviceSynchronize, kContext, (), device_synchronize()) \
  X(cuMemAlloc_v2, Malloc, kContext, (void** p, size_t n), allocate(p, n, Kind::kDevice)) \
  X(cuMemAllocManaged, MallocManaged, kContext, (void** p, size_t n, unsigned), \
    allocate(p, n, Kind::kManaged)) \
  X(cuMemAllocAsync, MallocAsync, kContext, (void** p, size_t n, void*), \
    allocate(p, n, Kind::kPool)) \
  X(cuMemFree_v2, Free, kContext, (void* p), free_memory(p)) \
  X(cuMemFreeAsync, FreeAsync, kContext, (void* p, void* s), free_in_stream(p, s)) \
  X(cuMemHostRegister_v2, HostRegister, kContext, (void* p, size_t n, unsigned flags), \
    host_register(p, n, flags)) \
  X(cuMemHostUnregister, HostUnregister, kContext, (void* p), host_unregister(p)) \
  X(cuMemHostGetDevicePointer_v2, HostGetDevicePointer, kContext, \
    (void** out, void* p, unsigned flags), host_on_device(out, p, flags)) \
  X(cuIpcGetMemHandle, IpcGetMemHandle, kContext, (IpcHandle* h, void* p), ipc_export(h, p)) \
  X(cuIpcOpenMemHandle_v2, IpcOpenMemHandle, kContext, (void** p, IpcHandle h, unsigned flags), \
    ipc_open(p, h, flags)) \
  X(cuIpcCloseMemHandle, IpcCloseMemHandle, kContext, (void* p), ipc_close(p)) \
  X(cuMemcpy, Memcpy, kContext, (void* to, void* from, size_t n), copy_and_wait(to, from, n)) \
  X(cuLaunchHostFunc, LaunchHostFunc, kHealth, (void* s, void (*f)(void*), void* argument), \
    launch_host_function(s, f, argument)) \
  X(cuStreamCreate, StreamCreateWithFlags, kContext, (void** s, unsigned flags), \
    stream_create(s, flags)) \
  X(cuStreamDestroy_v2, StreamDestroy, kHealth, (void* s), stream_destroy(s)) \
  X(cuStreamQuery, StreamQuery, kHealth, (void* s), stream_query(s)) \
  X(cuStreamSynchronize, StreamSynchronize, kHealth, (void* s), stream_synchronize(s)) \
  X(cuStreamWaitEvent, StreamWaitEvent, kHealth, (void* s, void* e, unsigned flags), \
    stream_wait_event(s, e, flags)) \
  X(cuEventCreate, EventCreateWithFlags, kContext, (void** e, unsigned flags), \
    event_create(e, flags)) \
  X(cuEventDestroy_v2, EventDestroy, kHealth, (void* e), event_destroy(e)) \
  X(cuEventRecord, EventRecord, kHealth, (void* e, void* s), event_record(e, s)) \
  X(cuEventQuery, EventQuery, kHealth, (void* e), event_query(e)) \
  X(cuEventSynchronize, EventSynchronize, kHealth, (void* e), event_synchronize(e)) \
  X(cuEventElapsedTime_v2, EventElapsedTime, kHealth, (float* ms, void* from, void* to), \
    event_elapsed(ms, from, to)) \
  X(cuStreamIsCapturing, StreamIsCapturing, kHealth, (void* s, int* state), \
    is_capturing(s, state)) \
  X(cuThreadExchangeStreamCaptureMode, ThreadExchangeStreamCaptureMode, kDriver, (int* mode), \
    exchange_capture_mode(mode)) \
  X(cuUserObjectCreate, UserObjectCreate, kDriver, \
    (void** o, void* p, void (*destroy)(void*), unsigned n, unsigned flags), \
    user_object_create(o, p, destroy, n, flags)) \
  X(cuUserObjectRetain, UserObjectRetain, kDriver, (void* o, unsigned n), \
    user_object_retain(o, n)) \
  X(cuUserObjectRelease, UserObjectRelease, kDriver, (void* o, unsigned n), \
    user_object_release(o, n)) \
  X(cuGraphRetainUserObject, GraphRetainUserObject, kDriver, \
    (void* g, void* o, unsigned n, unsigned flags), graph_retain_user_object(g, o, n, flags)) \
  X(cuStreamBeginCapture_v2, StreamBeginCapture, kHealth, (void* s, int mode), \
    begin_capture(s, mode)) \
  X(cuStreamEndCapture, StreamEndCapture, kHealth, (void* s, void** g), end_capture(s, g)) \
  X(cuGraphInstantiateWithFlags, GraphInstantiateWithFlags, kContext, \
    (void** x, void* g, unsigned long long flags), graph_instantiate(x, g, flags)) \
  X(cuGraphLaunch, GraphLaunch, kContext, (void* x, void* s), graph_launch(x, s)) \
  X(cuGraphDestroy, GraphDestroy, kHealth, (void* g), graph_destroy(g)) \
  X(cuGraphExecDestroy, GraphExecDestroy, kHealth, (void* x), graph_exec_destroy(x))
// clang-format on
