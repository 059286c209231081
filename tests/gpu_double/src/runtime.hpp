// What HIP shares with CUDA's runtime: a last error, and a context that a call makes current.
#pragma once

#include <cstring>
#include <utility>

#include "calls.hpp"

namespace gpu_double {

static thread_local int last_error;

// The error stays until it is fetched, so whoever checks next takes it for their own.
int finish_call(int status) {
  if (status != kSuccess && status != kNotReady) last_error = status;
  return status;
}

int check(Needs needs) {
  if (int status = initialize()) return status;
  if (current_device() < 0 && (kIsHip || needs != Needs::kDriver)) make_current(0);
  return needs == Needs::kDriver ? kSuccess : device_error.load();
}

static int set_device(int device) {
  if (!is_device(device)) return kInvalidDevice;
  make_current(device);
  return kSuccess;
}

static int copy_by_kind(void* to, const void* from, size_t bytes, unsigned kind, void* stream) {
  constexpr unsigned kToDevice = 1, kFromDevice = 2, kInferred = 4;
  if (kind > kInferred) return kInvalidValue;
  auto side = [=](unsigned bit) {
    return kind == kInferred ? Side::kEither : kind & bit ? Side::kDevice : Side::kHost;
  };
  return copy(to, side(kToDevice), from, side(kFromDevice), bytes, stream);
}

static int priority_range(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -1;
  return kSuccess;
}

// The size of a device's properties, and the offsets of the fields that are filled in.
struct Layout {
  size_t bytes, memory, warp_size, most_threads, version, processors, processor_threads, pci_bus;
};

static int device_properties(char* properties, int device, Layout at) {
  if (!properties) return kInvalidValue;
  if (!is_device(device)) return kInvalidDevice;
  auto put = [=](size_t offset, const auto& value) {
    std::memcpy(properties + offset, &value, sizeof value);
  };
  const size_t global_and_shared_memory[] = {kMemoryBytes, 48 << 10};
  const int most_threads_block_and_grid[] = {1024, 1024, 1024, 64, 0x7fffffff, 65535, 65535};
  std::memset(properties, 0, at.bytes);
  put(0, "GPU double");
  put(at.memory, global_and_shared_memory);
  put(at.warp_size, warp_size());
  put(at.most_threads, most_threads_block_and_grid);
  put(at.version, compute_capability());
  put(at.processors, kProcessors);
  put(at.processor_threads, 2048);
  put(at.pci_bus, pci_bus(device));
  return kSuccess;
}

}  // namespace gpu_double

#define GPU_DOUBLE_RUNTIME_ERRORS(prefix)                                                       \
  GPU_DOUBLE_EXPORT const char* prefix##GetErrorString(int status) { return describe(status); } \
  GPU_DOUBLE_EXPORT const char* prefix##GetErrorName(int status) { return describe(status); }   \
  GPU_DOUBLE_EXPORT int prefix##GetLastError() { return std::exchange(last_error, kSuccess); }  \
  GPU_DOUBLE_EXPORT int prefix##PeekAtLastError() { return last_error; }

// X(the symbol after "hip" or "cuda", needs, parameters, body)
// clang-format off
#define GPU_DOUBLE_RUNTIME_CALLS(X) \
  X(GetDevice, kDriver, (int* d), answer(d, std::max(current_device(), 0))) \
  X(SetDevice, kDriver, (int d), set_device(d)) \
  X(DeviceGetStreamPriorityRange, kContext, (int* least, int* greatest), \
    priority_range(least, greatest)) \
  X(MemGetInfo, kContext, (size_t* unused, size_t* total), memory_info(unused, total)) \
  X(PointerGetAttributes, kDriver, (PointerAttributes* a, void* p), pointer_attributes(a, p)) \
  X(MemcpyAsync, kContext, (void* to, void* from, size_t n, unsigned kind, void* s), \
    copy_by_kind(to, from, n, kind, s)) \
  X(MemcpyPeerAsync, kContext, (void* to, int, void* from, int, size_t n, void* s), \
    copy(to, Side::kDevice, from, Side::kDevice, n, s)) \
  X(Memset, kContext, (void* p, int v, size_t n), fill_in_legacy_stream(p, v, n)) \
  X(MemsetAsync, kContext, (void* p, int v, size_t n, void* s), fill(p, v, n, s)) \
  X(StreamCreate, kContext, (void** s), stream_create(s, 0)) \
  X(StreamCreateWithPriority, kContext, (void** s, unsigned flags, int priority), \
    stream_create(s, flags, priority < 0 ? -1 : 0)) \
  X(StreamGetFlags, kHealth, (void* s, unsigned* flags), stream_flags(s, flags)) \
  X(StreamGetPriority, kHealth, (void* s, int* priority), stream_priority(s, priority)) \
  X(EventCreate, kContext, (void** e), event_create(e, 0))
// clang-format on
