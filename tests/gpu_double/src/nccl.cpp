// A stand-in for NCCL and RCCL, written from nccl.h. A collective is a kernel of the GPU double
// that blocks its stream until every rank's has run. The ranks meet in a file, in place of a
// socket.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <mutex>
#include <set>
#include <thread>

#include "engine.hpp"

extern "C" int gpu_double_launch_function(void* stream, void (*function)(size_t), size_t argument);

namespace gpu_double {
namespace {

enum Result { kOk, kCudaError, kSystemError, kInternalError, kBadArgument, kBadUsage, kRemote };
enum Type { kI8, kU8, kI32, kU32, kI64, kU64, kF16, kF32, kF64, kBf16, kTypes };
enum Op { kSum, kProd, kMax, kMin, kAvg, kOps };
enum Collective { kAllReduce, kReduceScatter, kAllGather, kBroadcast };

constexpr size_t kSizes[kTypes] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
constexpr int kMostRanks = 8;
constexpr size_t kPiece = 1 << 16;

struct UniqueId {
  char path[128];
};

// What all ranks must pass alike.
struct Signature {
  bool operator==(const Signature&) const = default;

  size_t count;
  int collective, type, op_or_root;
};

struct Shared {
  struct Rank {
    std::atomic<uint64_t> arrivals;
    int device, ranks;
    Signature signature;
    alignas(8) char piece[kPiece];
  } ranks[kMostRanks];
};

struct Comm;

struct Call {
  Comm* comm;
  Signature signature;
  const char* send;
  char* recv;
};

struct Comm {
  Shared* shared;
  int rank, size, device;
  std::atomic<bool> is_aborted{false}, is_destroyed{false};
  std::atomic<int> running{0};
  std::deque<Call> calls{};  // kept, as a graph may replay them

  // Like NCCL, it never notices that a peer has gone. Returns false after an abort.
  bool meet() {
    const uint64_t arrivals = ++shared->ranks[rank].arrivals;
    for (int peer = 0; peer < size; ++peer) {
      while (shared->ranks[peer].arrivals < arrivals) {
        if (is_aborted) return false;
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
    }
    return true;
  }
};

std::mutex comms_mutex;
std::set<Comm*> live_comms;
std::atomic<const char*> last_error{""};
std::atomic<int> injected_error{kOk}, launches{0};

Result refuse(Result result, const char* why) {
  last_error = why;
  return result;
}

Comm& live(Comm* comm) {
  const std::scoped_lock lock(comms_mutex);
  if (!live_comms.contains(comm)) violation("NCCL was given a communicator that has ended");
  return *comm;
}

struct Bfloat16 {
  Bfloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    bits = uint16_t((word + 0x7fff + (word >> 16 & 1)) >> 16);
  }
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

// It rounds at each step, drops NaNs from a maximum, and scales floats first, as NCCL does.
template <class T>
void reduce(const Comm& comm, int op, char* target, size_t bytes) {
  constexpr bool kIsInteger = std::is_integral_v<T>;
  for (size_t at = 0; at < bytes / sizeof(T); ++at) {
    const auto term = [&](int rank) {
      const T value = reinterpret_cast<const T*>(comm.shared->ranks[rank].piece)[at];
      return op == kAvg && !kIsInteger ? T(value * T(1.0 / comm.size)) : value;
    };
    T result = term(0);
    for (int rank = 1; rank < comm.size; ++rank) {
      using Wrapping = std::conditional_t<kIsInteger, uint64_t, T>;
      const T next = term(rank);
      if (op == kSum || op == kAvg) result = T(Wrapping(result) + Wrapping(next));
      if (op == kProd) result = T(Wrapping(result) * Wrapping(next));
      if (op == kMax || op == kMin) {
        if (result != result || (op == kMax ? next > result : next < result)) result = next;
      }
    }
    reinterpret_cast<T*>(target)[at] = op == kAvg && kIsInteger ? T(result / T(comm.size)) : result;
  }
}

constexpr void (*kReducers[kTypes])(const Comm&, int, char*, size_t) = {
    reduce<int8_t>,   reduce<uint8_t>,  reduce<int32_t>, reduce<uint32_t>, reduce<int64_t>,
    reduce<uint64_t>, reduce<_Float16>, reduce<float>,   reduce<double>,   reduce<Bfloat16>};

void exchange(const Call& call) {
  Comm& comm = *call.comm;
  const auto [count, collective, type, op_or_root] = call.signature;
  auto& ranks = comm.shared->ranks;
  ranks[comm.rank].signature = call.signature;
  if (!comm.meet()) return;
  for (int peer = 0; peer < comm.size; ++peer) {
    if (ranks[peer].signature != call.signature) violation("NCCL's ranks make different calls");
  }
  const size_t block = count * kSizes[type];
  for (int owner = 0; owner < (collective == kReduceScatter ? comm.size : 1); ++owner) {
    for (size_t at = 0; at < block; at += kPiece) {
      const size_t bytes = std::min(kPiece, block - at);
      if (collective != kBroadcast || comm.rank == op_or_root)
        std::memcpy(ranks[comm.rank].piece, call.send + owner * block + at, bytes);
      if (!comm.meet()) return;
      if (collective == kBroadcast) std::memcpy(call.recv + at, ranks[op_or_root].piece, bytes);
      for (int peer = 0; collective == kAllGather && peer < comm.size; ++peer) {
        std::memcpy(call.recv + peer * block + at, ranks[peer].piece, bytes);
      }
      if (collective == kAllReduce || (collective == kReduceScatter && owner == comm.rank))
        kReducers[type](comm, op_or_root, call.recv + at, bytes);
      if (!comm.meet()) return;
    }
  }
}

void kernel(size_t argument) {
  const Call& call = *reinterpret_cast<const Call*>(argument);
  if (call.comm->is_destroyed) violation("NCCL's kernel ran after its communicator was destroyed");
  if (++call.comm->running > 1) violation("two kernels of one NCCL communicator run at once");
  if (!call.comm->is_aborted) exchange(call);
  --call.comm->running;
}

bool is_reachable(const char* begin, size_t bytes, int device) {
  const auto range = reachable_range(uintptr_t(begin), device);
  return range && uintptr_t(begin) + bytes <= range->end;
}

Result launch(Comm* handle, void* stream, Signature signature, const char* send, char* recv) {
  Comm& comm = live(handle);
  const auto [count, collective, type, op_or_root] = signature;
  if (type < 0 || type >= kTypes) return refuse(kBadArgument, "invalid type");
  if (op_or_root < 0 || op_or_root >= (collective == kBroadcast ? comm.size : kOps))
    return refuse(kBadArgument, "invalid reduction operation or root");
  const size_t block = count * kSizes[type], own = comm.rank * block;
  const size_t sent = block * (collective == kReduceScatter ? comm.size : 1);
  const size_t received = block * (collective == kAllGather ? comm.size : 1);
  if (!is_reachable(send, sent, comm.device) || !is_reachable(recv, received, comm.device))
    violation("NCCL was given a buffer that its GPU cannot reach");
  if ((uintptr_t(send) | uintptr_t(recv)) % kSizes[type]) violation("NCCL's buffer is misaligned");
  const bool is_in_place =
      send + own * (collective == kReduceScatter) == recv + own * (collective == kAllGather);
  if (!is_in_place && send < recv + received && recv < send + sent)
    violation("NCCL's buffers overlap, and are not in place");
  ++launches;
  const Call& call = comm.calls.emplace_back(&comm, signature, send, recv);
  return gpu_double_launch_function(stream, kernel, size_t(&call)) == 0
             ? kOk
             : refuse(kCudaError, "the launch failed");
}

Result end(Comm* handle, bool aborts) {
  Comm& comm = live(handle);
  (aborts ? comm.is_aborted : comm.is_destroyed) = true;
  while (comm.running > 0) std::this_thread::yield();
  const std::scoped_lock lock(comms_mutex);
  live_comms.erase(handle);  // Its memory stays, so that a later use is caught.
  return kOk;
}

}  // namespace

GPU_DOUBLE_EXPORT int ncclGetVersion(int* version) {
  *version = 23007;
  return kOk;
}

GPU_DOUBLE_EXPORT const char* ncclGetErrorString(int result) {
  static constexpr const char* kNames[] = {
      "no error",         "unhandled cuda error", "unhandled system error", "internal error",
      "invalid argument", "invalid usage",        "remote process exited"};
  return result >= kOk && result <= kRemote ? kNames[result] : "unknown result code";
}

GPU_DOUBLE_EXPORT const char* ncclGetLastError(Comm*) { return last_error; }

GPU_DOUBLE_EXPORT int ncclGetUniqueId(UniqueId* id) {
  const char* folder = getenv("TMPDIR");
  snprintf(id->path, sizeof id->path, "%s/nccl-XXXXXX", folder ? folder : "/tmp");
  const int file = mkstemp(id->path);
  const bool is_made = file >= 0 && ftruncate(file, sizeof(Shared)) == 0;
  close(file);
  return is_made ? kOk : refuse(kSystemError, "cannot make the meeting place");
}

GPU_DOUBLE_EXPORT int ncclCommInitRank(Comm** made, int size, UniqueId id, int rank) {
  if (size < 1 || size > kMostRanks || rank < 0 || rank >= size)
    return refuse(kBadArgument, "invalid rank requested");
  if (const int result = injected_error) return refuse(Result(result), "injected");
  const int file = open(id.path, O_RDWR);
  if (file < 0) return refuse(kSystemError, "no such id");
  void* memory = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  // The runtime gives a thread that has chosen no GPU the first one.
  auto* comm = new Comm{static_cast<Shared*>(memory), rank, size, std::max(current_device(), 0)};
  auto& ranks = comm->shared->ranks;
  if (ranks[rank].arrivals > 0) violation("two processes gave NCCL the same rank");
  ranks[rank].device = comm->device;
  ranks[rank].ranks = size;
  comm->meet();
  if (rank == 0) unlink(id.path);
  std::set<int> devices;
  for (int peer = 0; peer < size; ++peer) {
    if (ranks[peer].ranks != size) violation("NCCL's ranks disagree on their number");
    if (!devices.insert(ranks[peer].device).second)
      return refuse(kBadUsage, "Duplicate GPU detected");
  }
  const std::scoped_lock lock(comms_mutex);
  live_comms.insert(*made = comm);
  return kOk;
}

GPU_DOUBLE_EXPORT int ncclCommGetAsyncError(Comm* comm, int* result) {
  live(comm);
  *result = injected_error;
  return kOk;
}

GPU_DOUBLE_EXPORT int ncclCommDestroy(Comm* comm) { return end(comm, false); }
GPU_DOUBLE_EXPORT int ncclCommAbort(Comm* comm) { return end(comm, true); }

GPU_DOUBLE_EXPORT int ncclAllReduce(const char* send, char* recv, size_t count, int type, int op,
                                    Comm* comm, void* stream) {
  return launch(comm, stream, {count, kAllReduce, type, op}, send, recv);
}

GPU_DOUBLE_EXPORT int ncclReduceScatter(const char* send, char* recv, size_t count, int type,
                                        int op, Comm* comm, void* stream) {
  return launch(comm, stream, {count, kReduceScatter, type, op}, send, recv);
}

GPU_DOUBLE_EXPORT int ncclAllGather(const char* send, char* recv, size_t count, int type,
                                    Comm* comm, void* stream) {
  return launch(comm, stream, {count, kAllGather, type, 0}, send, recv);
}

GPU_DOUBLE_EXPORT int ncclBroadcast(const char* send, char* recv, size_t count, int type, int root,
                                    Comm* comm, void* stream) {
  return launch(comm, stream, {count, kBroadcast, type, root}, send, recv);
}

// The rest are controls for tests. This error fails new communicators, and is the others' too.
GPU_DOUBLE_EXPORT void nccl_double_inject_error(int result) { injected_error = result; }
GPU_DOUBLE_EXPORT int nccl_double_launches() { return launches; }

GPU_DOUBLE_EXPORT int nccl_double_communicators() {
  const std::scoped_lock lock(comms_mutex);
  return int(live_comms.size());
}

}  // namespace gpu_double
