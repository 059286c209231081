// Statuses, settings, statistics and violations.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

#define GPU_DOUBLE_EXPORT extern "C" __attribute__((visibility("default")))
// For a symbol that a library must find in order to load, and that no test uses.
#define GPU_DOUBLE_UNMODELLED(name) \
  GPU_DOUBLE_EXPORT int name() { gpu_double::violation(#name " is not modelled"); }

namespace gpu_double {

// CUDA and HIP number these alike.
enum Status : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidImage = 200,
  kInvalidContext = 201,
  kAlreadyMapped = 208,
  kNoBinaryForGpu = 209,
  kNoPeerAccess = 217,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kNotFound = 500,
  kNotReady = 600,
  kIllegalAddress = 700,
  kAlreadyRegistered = 712,
  kNotRegistered = 713,
  kLaunchFailed = 719,
  kNotPermitted = 800,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kCaptureUnmatched = 903,
  kCaptureUnjoined = 904,
  kCaptureIsolation = 905,
  kCaptureImplicit = 906,
  kCapturedEvent = 907,
  kCaptureWrongThread = 908,
};

const char* describe(int status);

// clang-format off
#define GPU_DOUBLE_STATISTICS(X)                                                              \
  X(operations) X(kernel_launches) X(graph_launches) X(event_records) X(host_synchronizations) \
  X(allocations) X(registrations) X(ipc_mappings) X(module_loads) X(compilations)             \
  X(user_objects) X(is_memory_protected) X(serial_fences) X(host_reads) X(peer_reads)         \
  X(polls) X(cached_polls) X(most_blocks)
// clang-format on

struct Statistics {
#define GPU_DOUBLE_FIELD(name) std::atomic<int64_t> name;
  GPU_DOUBLE_STATISTICS(GPU_DOUBLE_FIELD)
#undef GPU_DOUBLE_FIELD
};

extern Statistics statistics;
extern std::atomic<int> device_error;  // sticky
inline constexpr int kGarbage = 0xA5;

template <class T, class U>
int answer(T* out, U value) {
  if (!out) return kInvalidValue;
  *out = value;
  return kSuccess;
}

std::string text_setting(const char* name, const char* fallback);
long setting(const char* name, long fallback);
[[noreturn]] void violation(const char* format, ...) __attribute__((format(printf, 1, 2)));

}  // namespace gpu_double
