// The face of CUDA's runtime, as far as torch needs it. It shares the driver's contexts and
// handles.
#include <dlfcn.h>

#include <vector>

#include "runtime.hpp"

namespace gpu_double {
namespace {

constexpr int kVersion = 13000, kMissingConfiguration = 52, kInvalidConfiguration = 9;
constexpr Layout kProperties{1008, 288, 308, 320, 360, 384, 604, 568};

// As cudaLaunchConfig_t begins.
struct Configuration {
  Triple grid, block;
  size_t shared_bytes;
  void* stream;
};

// `kernel<<<...>>>(...)` pushes one, and the kernel's stub pops it.
thread_local std::vector<Configuration> configurations;

int pop_configuration(Triple* grid, Triple* block, size_t* shared_bytes, void** stream) {
  if (configurations.empty()) return kMissingConfiguration;
  Configuration last = configurations.back();
  configurations.pop_back();
  *grid = last.grid;
  *block = last.block;
  *shared_bytes = last.shared_bytes;
  return answer(stream, last.stream);
}

// The kernel is a GPU's machine code, so it takes its place in the stream and does nothing.
int launch_nothing(const Configuration& launch) {
  auto [grid, block, shared_bytes, stream] = launch;
  int device;
  if (int status = stream_device(stream, &device)) return status;
  if (device != current_device()) return kInvalidHandle;
  if (!is_launchable(grid, block, 1024)) return kInvalidConfiguration;
  return submit(stream, [] {}, &statistics.kernel_launches);
}

int driver_entry_point(const char* name, void** function, int* result) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  *function = dlsym(driver, (std::string(name) + "_v2").c_str());
  if (!*function) *function = dlsym(driver, name);
  if (result) *result = *function == nullptr;
  return kSuccess;
}

int record_with_flags(void* event, void* stream, unsigned flags) {
  if (flags) violation("flags on the recording of an event are not modelled");
  return event_record(event, stream);
}

}  // namespace

#define RUNTIME_CALL(name, ...) GPU_DOUBLE_DEFINE(cuda##name, __VA_ARGS__)
#define RUNTIME_SHARED_CALL(driver, name, ...) RUNTIME_CALL(name, __VA_ARGS__)
GPU_DOUBLE_RUNTIME_ERRORS(cuda)
GPU_DOUBLE_COMMON_CALLS(RUNTIME_SHARED_CALL)
GPU_DOUBLE_RUNTIME_CALLS(RUNTIME_CALL)
// clang-format off
RUNTIME_CALL(RuntimeGetVersion, kDriver, (int* version), answer(version, kVersion))
RUNTIME_CALL(DriverGetVersion, kDriver, (int* version), answer(version, kVersion))
RUNTIME_CALL(GetDriverEntryPointByVersion, kDriver,
             (const char* name, void** f, unsigned, uint64_t, int* result),
             driver_entry_point(name, f, result))
RUNTIME_CALL(DeviceGetAttribute, kDriver, (int* value, int which, int d),
             cuda_device_attribute(value, which, d))
RUNTIME_CALL(GetDeviceProperties, kDriver, (char* p, int d), device_properties(p, d, kProperties))
RUNTIME_CALL(HostAlloc, kContext, (void** p, size_t n, unsigned), allocate(p, n, Kind::kPinned))
RUNTIME_CALL(FreeHost, kContext, (void* p), free_memory(p))
RUNTIME_CALL(EventRecordWithFlags, kHealth, (void* e, void* s, unsigned flags),
             record_with_flags(e, s, flags))
RUNTIME_CALL(StreamGetCaptureInfo, kHealth,
             (void* s, int* state, uint64_t* id, void** g, const void** nodes, void**, size_t* n),
             capture_info(s, state, id, g, nodes, n))
RUNTIME_CALL(GraphGetNodes, kHealth, (void* g, void** nodes, size_t* n), graph_nodes(g, nodes, n))
RUNTIME_CALL(LaunchKernel, kContext, (void*, Triple grid, Triple block, void**, size_t n, void* s),
             launch_nothing({grid, block, n, s}))
RUNTIME_CALL(LaunchKernelExC, kContext, (const Configuration* c, void*, void**), launch_nothing(*c))

// nvcc writes the calls of these.
GPU_DOUBLE_DEFINE(__cudaPushCallConfiguration, kDriver, (Triple grid, Triple block, size_t n, void* s),
                  (configurations.push_back({grid, block, n, s}), kSuccess))
GPU_DOUBLE_DEFINE(__cudaPopCallConfiguration, kDriver,
                  (Triple* grid, Triple* block, size_t* n, void** s),
                  pop_configuration(grid, block, n, s))
GPU_DOUBLE_DEFINE(__cudaGetKernel, kDriver, (void** kernel, void* stub), answer(kernel, stub))
GPU_DOUBLE_DEFINE(__cudaLaunchKernel, kContext,
                  (void*, Triple grid, Triple block, void**, size_t n, void* s),
                  launch_nothing({grid, block, n, s}))
// clang-format on
GPU_DOUBLE_EXPORT void* __cudaRegisterFatBinary(void* binary) { return binary; }
GPU_DOUBLE_EXPORT void __cudaRegisterFatBinaryEnd() {}
GPU_DOUBLE_EXPORT void __cudaRegisterFunction() {}
GPU_DOUBLE_EXPORT void __cudaRegisterVar() {}
GPU_DOUBLE_EXPORT void __cudaUnregisterFatBinary() {}

// clang-format off
#define X GPU_DOUBLE_UNMODELLED
X(__cudaInitModule) X(cudaDeviceEnablePeerAccess) X(cudaDeviceGetDefaultMemPool)
X(cudaDeviceGetGraphMemAttribute) X(cudaDeviceSetGraphMemAttribute) X(cudaFuncGetAttributes)
X(cudaFuncSetAttribute) X(cudaGetSymbolAddress) X(cudaGraphAddNode)
X(cudaGraphConditionalHandleCreate) X(cudaGraphNodeGetDependencies) X(cudaIpcGetEventHandle)
X(cudaIpcOpenEventHandle) X(cudaKernelSetAttributeForDevice) X(cudaLaunchCooperativeKernel)
X(cudaLibraryGetKernel) X(cudaLibraryLoadData) X(cudaLibraryUnload) X(cudaMemPoolGetAttribute)
X(cudaMemPoolSetAccess) X(cudaMemPoolSetAttribute) X(cudaMemPoolTrimTo) X(cudaMemcpy2DAsync)
X(cudaMemcpyToSymbol) X(cudaOccupancyMaxActiveBlocksPerMultiprocessor)
X(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags) X(cudaProfilerStart) X(cudaProfilerStop)
X(cudaStreamAddCallback) X(cudaStreamBeginCaptureToGraph) X(cudaStreamUpdateCaptureDependencies)
X(cudaGraphDebugDotPrint) X(cudaGraphInstantiate) X(cudaLibraryGetGlobal) X(cudaLibraryGetKernelCount)
X(cudaLibraryGetManaged) X(cudaLibraryGetUnifiedFunction) X(cudaLibraryLoadFromFile) X(cudaMallocHost)
#undef X
// clang-format on

}  // namespace gpu_double
