// HIP's face: a current device and a last error for each thread, and hipRTC.
#include <utility>

#include "calls.hpp"
#include "compiler.hpp"

namespace gpu_double {
namespace {

thread_local int current, last_error;

int set_device(int device) {
  if (device < 0 || device >= device_count()) return kInvalidDevice;
  current = device;
  return kSuccess;
}

int get_device(int* device) {
  *device = current;
  return kSuccess;
}

}  // namespace

const bool kIsHip = true;
int current_device() { return current; }

// The error stays until it is fetched, so whoever checks next takes it for their own.
int finish_call(int status) {
  if (status != kSuccess && status != kNotReady) last_error = status;
  return status;
}

int check(Needs needs) {
  if (device_count() == 0) return kNoDevice;
  return needs == Needs::kDriver ? kSuccess : device_error.load();
}

GPU_DOUBLE_EXPORT const char* hipGetErrorString(int status) { return describe(status); }
GPU_DOUBLE_EXPORT int hipGetLastError() { return std::exchange(last_error, kSuccess); }
GPU_DOUBLE_EXPORT int hipPeekAtLastError() { return last_error; }

#define HIP_CALL(cuda, hip, ...) GPU_DOUBLE_DEFINE(hip, __VA_ARGS__)
GPU_DOUBLE_CALLS(HIP_CALL)
GPU_DOUBLE_DEFINE(hipInit, kDriver, (unsigned flags), flags ? kInvalidValue : kSuccess)
GPU_DOUBLE_DEFINE(hipGetDevice, kDriver, (int* device), get_device(device))
GPU_DOUBLE_DEFINE(hipSetDevice, kDriver, (int device), set_device(device))
GPU_DOUBLE_DEFINE(hipExtMallocWithFlags, kContext, (void** p, size_t n, unsigned),
                  allocate(p, n, Kind::kDevice))

}  // namespace gpu_double

GPU_DOUBLE_COMPILER_FACE(hiprtc, Code, true)
