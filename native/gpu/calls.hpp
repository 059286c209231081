// Every CUDA and HIP call and constant that the core uses, declared without their headers.
// tests/gpu_build checks these against the real ones.
#pragma once

#include <array>
#include <cstddef>

namespace ms::gpu {

using Handle = void*;  // a stream, event, graph, module, function, context or program

using HostFunction = void (*)(void*);

struct IpcHandle {
  std::array<char, 64> bytes;
};

// CUDA's CUgraphNodeParams, with the kinds of node that a loop needs.
struct NodeParameters {
  struct Kernel {
    Handle function;
    std::array<unsigned, 3> blocks, threads;
    unsigned shared_bytes;
    void** arguments;
  };
  struct Conditional {
    unsigned long long handle;
    int type;
    unsigned bodies;
    Handle* body;  // the driver sets it
    Handle context;
  };

  int type = 0;
  std::array<int, 3> reserved{};
  union {
    std::array<long long, 30> zeros{};
    Kernel kernel;
    Handle child;
    Conditional conditional;
  };
};

// X(our name, CUDA's symbol, HIP's symbol, parameters). All return a status, zero for success.
#define MS_GPU_CALLS(X)                                                                            \
  X(init, cuInit, hipInit, (unsigned))                                                             \
  X(device_count, cuDeviceGetCount, hipGetDeviceCount, (int*))                                     \
  X(pci_address, cuDeviceGetPCIBusId, hipDeviceGetPCIBusId, (char*, int, int))                     \
  X(can_access_peer, cuDeviceCanAccessPeer, hipDeviceCanAccessPeer, (int*, int, int))              \
  X(free, cuMemFree_v2, hipFree, (void*))                                                          \
  X(address_range, cuMemGetAddressRange_v2, hipMemGetAddressRange, (void**, std::size_t*, void*))  \
  X(pointer_attribute, cuPointerGetAttribute, hipPointerGetAttribute, (void*, int, void*))         \
  X(host_register, cuMemHostRegister_v2, hipHostRegister, (void*, std::size_t, unsigned))          \
  X(host_unregister, cuMemHostUnregister, hipHostUnregister, (void*))                              \
  X(host_on_device, cuMemHostGetDevicePointer_v2, hipHostGetDevicePointer,                         \
    (void**, void*, unsigned))                                                                     \
  X(ipc_export, cuIpcGetMemHandle, hipIpcGetMemHandle, (IpcHandle*, void*))                        \
  X(ipc_open, cuIpcOpenMemHandle_v2, hipIpcOpenMemHandle, (void**, IpcHandle, unsigned))           \
  X(ipc_close, cuIpcCloseMemHandle, hipIpcCloseMemHandle, (void*))                                 \
  X(upload, cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync, (void*, void*, std::size_t, Handle))         \
  X(fill, cuMemsetD8Async, hipMemsetD8Async, (void*, unsigned char, std::size_t, Handle))          \
  X(module_load, cuModuleLoadData, hipModuleLoadData, (Handle*, const void*))                      \
  X(module_function, cuModuleGetFunction, hipModuleGetFunction, (Handle*, Handle, const char*))    \
  X(function_attribute, cuFuncGetAttribute, hipFuncGetAttribute, (int*, int, Handle))              \
  X(launch, cuLaunchKernel, hipModuleLaunchKernel,                                                 \
    (Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, \
     void**))                                                                                      \
  X(stream_create, cuStreamCreate, hipStreamCreateWithFlags, (Handle*, unsigned))                  \
  X(stream_create_with_priority, cuStreamCreateWithPriority, hipStreamCreateWithPriority,          \
    (Handle*, unsigned, int))                                                                      \
  X(stream_priority, cuStreamGetPriority, hipStreamGetPriority, (Handle, int*))                    \
  X(stream_query, cuStreamQuery, hipStreamQuery, (Handle))                                         \
  X(stream_synchronize, cuStreamSynchronize, hipStreamSynchronize, (Handle))                       \
  X(stream_wait_event, cuStreamWaitEvent, hipStreamWaitEvent, (Handle, Handle, unsigned))          \
  X(event_create, cuEventCreate, hipEventCreateWithFlags, (Handle*, unsigned))                     \
  X(event_record, cuEventRecord, hipEventRecord, (Handle, Handle))                                 \
  X(event_query, cuEventQuery, hipEventQuery, (Handle))                                            \
  X(capture_info, cuStreamGetCaptureInfo_v2, hipStreamGetCaptureInfo_v2,                           \
    (Handle, int*, unsigned long long*, Handle*, void*, std::size_t*))                             \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode,  \
    (int*))                                                                                        \
  X(begin_capture, cuStreamBeginCapture_v2, hipStreamBeginCapture, (Handle, int))                  \
  X(end_capture, cuStreamEndCapture, hipStreamEndCapture, (Handle, Handle*))                       \
  X(graph_instantiate, cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags,                  \
    (Handle*, Handle, unsigned long long))                                                         \
  X(graph_launch, cuGraphLaunch, hipGraphLaunch, (Handle, Handle))                                 \
  X(graph_destroy, cuGraphDestroy, hipGraphDestroy, (Handle))                                      \
  X(graph_exec_destroy, cuGraphExecDestroy, hipGraphExecDestroy, (Handle))

// These have the same form, but are null in ROCm 5.2. Only joining a user's capture needs them.
#define MS_FOREIGN_CAPTURE_CALLS(X)                                                           \
  X(launch_host_function, cuLaunchHostFunc, hipLaunchHostFunc, (Handle, HostFunction, void*)) \
  X(user_object_create, cuUserObjectCreate, hipUserObjectCreate,                              \
    (Handle*, void*, HostFunction, unsigned, unsigned))                                       \
  X(graph_retain, cuGraphRetainUserObject, hipGraphRetainUserObject,                          \
    (Handle, Handle, unsigned, unsigned))

// X(symbol, result, parameters), for the calls in which the vendors differ.
#define MS_CUDA_CALLS(X)                           \
  X(cuDriverGetVersion, int, (int*))               \
  X(cuGetErrorString, int, (int, const char**))    \
  X(cuDevicePrimaryCtxRetain, int, (Handle*, int)) \
  X(cuCtxGetCurrent, int, (Handle*))               \
  X(cuCtxSetCurrent, int, (Handle))                \
  X(cuCtxGetDevice, int, (int*))                   \
  X(cuStreamGetCtx, int, (Handle, Handle*))        \
  X(cuDeviceGetAttribute, int, (int*, int, int))   \
  X(cuMemAlloc_v2, int, (void**, std::size_t))

// These stay null before CUDA 12.4.
#define MS_WHILE_CALLS(X)                                      \
  X(cuGraphCreate, int, (Handle*, unsigned))                   \
  X(cuGraphConditionalHandleCreate, int,                       \
    (unsigned long long*, Handle, Handle, unsigned, unsigned)) \
  X(cuGraphAddNode_v2, int, (Handle*, Handle, Handle*, void*, std::size_t, NodeParameters*))

#define MS_HIP_CALLS(X)                    \
  X(hipGetErrorString, const char*, (int)) \
  X(hipGetLastError, int, ())              \
  X(hipGetDevice, int, (int*))             \
  X(hipRuntimeGetVersion, int, (int*))     \
  X(hipSetDevice, int, (int))              \
  X(hipExtMallocWithFlags, int, (void**, std::size_t, unsigned))

// The calls of NVRTC and hipRTC, in the form of MS_GPU_CALLS.
#define MS_RTC_CALLS(X)                                                                \
  X(create, nvrtcCreateProgram, hiprtcCreateProgram,                                   \
    (Handle*, const char*, const char*, int, const char**, const char**))              \
  X(version, nvrtcVersion, hiprtcVersion, (int*, int*))                                \
  X(compile, nvrtcCompileProgram, hiprtcCompileProgram, (Handle, int, const char**))   \
  X(log_size, nvrtcGetProgramLogSize, hiprtcGetProgramLogSize, (Handle, std::size_t*)) \
  X(log, nvrtcGetProgramLog, hiprtcGetProgramLog, (Handle, char*))                     \
  X(code_size, nvrtcGetCUBINSize, hiprtcGetCodeSize, (Handle, std::size_t*))           \
  X(code, nvrtcGetCUBIN, hiprtcGetCode, (Handle, char*))                               \
  X(destroy, nvrtcDestroyProgram, hiprtcDestroyProgram, (Handle*))

// X(our name, value, CUDA's name, HIP's name)
#define MS_GPU_CONSTANTS(X)                                                                       \
  X(kOutOfMemory, 2, CUDA_ERROR_OUT_OF_MEMORY, hipErrorOutOfMemory)                               \
  X(kNotReady, 600, CUDA_ERROR_NOT_READY, hipErrorNotReady)                                       \
  X(kImplicitCapture, 906, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, hipErrorStreamCaptureImplicit)     \
  X(kIsManaged, 8, CU_POINTER_ATTRIBUTE_IS_MANAGED, HIP_POINTER_ATTRIBUTE_IS_MANAGED)             \
  X(kDeviceOrdinal, 9, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL) \
  X(kRegisterPortable, 1, CU_MEMHOSTREGISTER_PORTABLE, hipHostRegisterPortable)                   \
  X(kRegisterMapped, 2, CU_MEMHOSTREGISTER_DEVICEMAP, hipHostRegisterMapped)                      \
  X(kRegisterIo, 4, CU_MEMHOSTREGISTER_IOMEMORY, hipHostRegisterIoMemory)                         \
  X(kMostThreads, 0, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,                                     \
    HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)                                                     \
  X(kBlocking, 0, CU_STREAM_DEFAULT, hipStreamDefault)                                            \
  X(kNonBlocking, 1, CU_STREAM_NON_BLOCKING, hipStreamNonBlocking)                                \
  X(kNoTiming, 2, CU_EVENT_DISABLE_TIMING, hipEventDisableTiming)                                 \
  X(kNotCapturing, 0, CU_STREAM_CAPTURE_STATUS_NONE, hipStreamCaptureStatusNone)                  \
  X(kCapturing, 1, CU_STREAM_CAPTURE_STATUS_ACTIVE, hipStreamCaptureStatusActive)                 \
  X(kRelaxedCapture, 2, CU_STREAM_CAPTURE_MODE_RELAXED, hipStreamCaptureModeRelaxed)

#define MS_USER_OBJECT_CONSTANTS(X)                                                         \
  X(kNoDestructorSync, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, hipUserObjectNoDestructorSync) \
  X(kMoveReference, 1, CU_GRAPH_USER_OBJECT_MOVE, hipGraphUserObjectMove)

// X(our name, value, the vendor's name)
#define MS_CUDA_CONSTANTS(X)                                                     \
  X(kLazyPeerAccess, 1, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)                      \
  X(kNicWriteOrdering, 118, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) \
  X(kOrderedForOwner, 100, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER)             \
  X(kKernelNode, 0, CU_GRAPH_NODE_TYPE_KERNEL)                                   \
  X(kChildNode, 4, CU_GRAPH_NODE_TYPE_GRAPH)                                     \
  X(kConditionalNode, 13, CU_GRAPH_NODE_TYPE_CONDITIONAL)                        \
  X(kWhile, 1, CU_GRAPH_COND_TYPE_WHILE)                                         \
  X(kComputeMajor, 75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)             \
  X(kComputeMinor, 76, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)

#define MS_HIP_CONSTANTS(X)                    \
  X(kCoarseGrained, 0, hipDeviceMallocDefault) \
  X(kFineGrained, 1, hipDeviceMallocFinegrained)

#define MS_NEWER_HIP_CONSTANTS(X) X(kUncached, 3, hipDeviceMallocUncached)

#define MS_DEFINE_CONSTANT(name, value, ...) inline constexpr int name = value;
MS_GPU_CONSTANTS(MS_DEFINE_CONSTANT)
MS_CUDA_CONSTANTS(MS_DEFINE_CONSTANT)
MS_HIP_CONSTANTS(MS_DEFINE_CONSTANT)
MS_NEWER_HIP_CONSTANTS(MS_DEFINE_CONSTANT)
MS_USER_OBJECT_CONSTANTS(MS_DEFINE_CONSTANT)
#undef MS_DEFINE_CONSTANT

}  // namespace ms::gpu
