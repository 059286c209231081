// Device memory, registered host memory, IPC and copies. Device memory is cut from one sparse
// file, which importers open through /proc and lock a byte of, so a dead importer holds nothing.
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "engine.hpp"

namespace gpu_double {
namespace {

constexpr size_t kPage = 4096, kLargestStagedUpload = 64 << 10;
constexpr unsigned kRegisterIo = 4;
constexpr int kMemoryType = 2, kIsManaged = 8, kDeviceOrdinal = 9;
enum MemoryType { kPageableType, kHostType, kDeviceType, kManagedType };

struct Region {
  Kind kind;
  int device;
  Range range;
  IpcHandle handle{};
  uintptr_t on_device = 0;  // of a registration
  bool is_exported = false;
};
using Regions = std::map<uintptr_t, Region>;

std::mutex mutex;
Regions& device_view = *new Regions;    // by the address that kernels use
Regions& registrations = *new Regions;  // by the host's address
struct sigaction displaced;

uintptr_t number(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
void* pointer_to(uintptr_t address) { return reinterpret_cast<void*>(address); }
size_t whole_pages(size_t bytes) { return (bytes + kPage - 1) / kPage * kPage; }
Range pages_of(Range range) { return {range.begin / kPage * kPage, whole_pages(range.end)}; }
size_t size_of(Range range) { return range.end - range.begin; }
void unmap(Range range) { munmap(pointer_to(pages_of(range).begin), size_of(pages_of(range))); }

Region* find(Regions& regions, uintptr_t address) {
  auto after = regions.upper_bound(address);
  if (after == regions.begin()) return nullptr;
  Region& region = std::prev(after)->second;
  return region.range.holds(address, 1) ? &region : nullptr;
}

std::optional<Region> look_up(const void* pointer) {
  std::lock_guard lock(mutex);
  for (Regions* regions : {&device_view, &registrations}) {
    if (Region* region = find(*regions, number(pointer))) return *region;
  }
  return {};
}

void on_fault(int signal_number, siginfo_t* info, void* context) {
  if (info->si_code == SEGV_PKUERR)
    violation("the host touched device memory at %p", info->si_addr);
  if (displaced.sa_handler == SIG_DFL || displaced.sa_handler == SIG_IGN) {
    signal(signal_number, SIG_DFL);
    raise(signal_number);
  } else if (displaced.sa_flags & SA_SIGINFO) {
    displaced.sa_sigaction(signal_number, info, context);
  } else {
    displaced.sa_handler(signal_number);
  }
}

// Negative where the processor or the kernel has no protection keys.
int protection_key() {
  static const int key = [] {
    int made = setting("GPU_DOUBLE_PROTECT", 1) ? pkey_alloc(0, PKEY_DISABLE_ACCESS) : -1;
    if (made < 0) return made;
    statistics.is_memory_protected = 1;
    struct sigaction action{};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &action, &displaced);
    return made;
  }();
  return key;
}

void hide_from_host(void* pointer, size_t bytes) {
  if (protection_key() >= 0)
    pkey_mprotect(pointer, bytes, PROT_READ | PROT_WRITE, protection_key());
}

int memory_file() {
  static const int file = memfd_create("gpu-double", MFD_CLOEXEC);
  return file;
}

struct flock import_lock(short type, const IpcHandle& handle) {
  return {.l_type = type,
          .l_whence = SEEK_SET,
          .l_start = off_t(handle.offset),
          .l_len = 1,
          .l_pid = 0};
}

void release(const Region& region) {
  struct flock lock = import_lock(F_WRLCK, region.handle);
  fcntl(memory_file(), F_OFD_GETLK, &lock);
  if (lock.l_type != F_UNLCK) violation("memory was freed while another process has it open");
  std::lock_guard guard(mutex);
  if (!device_view.erase(region.range.begin)) violation("memory was freed twice");
  unmap(region.range);
  fallocate(memory_file(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, region.handle.offset,
            whole_pages(region.handle.bytes));
  --statistics.allocations;
}

std::optional<Region> allocation_at(void* pointer) {
  auto region = look_up(pointer);
  if (!region || region->range.begin != number(pointer) || region->kind > Kind::kPinned) return {};
  return region;
}

bool is_mapped(Range range) {
  return msync(pointer_to(pages_of(range).begin), size_of(pages_of(range)), MS_ASYNC) == 0;
}

struct Mapping {
  bool is_inaccessible, is_one_shared_piece;
};

Mapping mapping_of(Range range) {
  Mapping mapping{};
  FILE* maps = std::fopen("/proc/self/maps", "re");
  char rights[5];
  for (Range line; std::fscanf(maps, "%lx-%lx %4s%*[^\n]", &line.begin, &line.end, rights) == 3;) {
    if (!line.holds(range.begin, 1)) continue;
    mapping = {rights[0] == '-', rights[3] == 's' && range.end <= line.end};
    break;
  }
  std::fclose(maps);
  return mapping;
}

bool is_on_host(Kind kind) { return kind == Kind::kPinned || kind == Kind::kRegistered; }
bool is_anyones(Kind kind) { return is_on_host(kind) || kind == Kind::kManaged; }

bool suits(const std::optional<Region>& region, Side side, const void* pointer, size_t bytes) {
  if (!region) return side != Side::kDevice;
  if (!region->range.holds(number(pointer), bytes)) return false;
  return side != Side::kHost || is_anyones(region->kind);
}

}  // namespace

void admit_thread_to_device_memory() {
  if (protection_key() >= 0) pkey_set(protection_key(), 0);
}

std::optional<Range> reachable_range(uintptr_t address, int device) {
  std::lock_guard lock(mutex);
  Region* region = find(device_view, address);
  if (!region) return {};
  if (!is_anyones(region->kind) && region->device != device) return {};
  return region->range;
}

const char* memory_kind(const void* pointer) {
  static constexpr const char* kOwn[] = {"device", "fine-grained", "uncached",
                                         "pool",   "managed",      "pinned"};
  static constexpr const char* kImported[] = {"imported device", "imported fine-grained",
                                              "imported uncached"};
  auto region = look_up(pointer);
  if (!region) return "pageable";
  if (region->kind == Kind::kRegistered) return "registered";
  return (region->kind == Kind::kImported ? kImported : kOwn)[int(region->handle.kind)];
}

bool is_private(const void* pointer) {
  auto region = look_up(pointer);
  return !region || (region->kind <= Kind::kPool && !region->is_exported);
}

uint64_t identity_of(const void* pointer) {
  auto region = look_up(pointer);
  if (!region || region->kind == Kind::kRegistered) return number(pointer);
  uint64_t offset = region->handle.offset + number(pointer) - region->range.begin;
  return uint64_t(region->handle.process) << 40 | offset;
}

int allocate(void** pointer, size_t bytes, Kind kind) {
  if (bytes == 0) return kInvalidValue;
  if (bytes > size_t(setting("GPU_DOUBLE_LARGEST_ALLOCATION", 1L << 32))) return kOutOfMemory;
  if (int status = kind == Kind::kPool ? kSuccess : check_unsafe_call()) return status;
  std::lock_guard lock(mutex);
  static size_t file_size = 0;  // Offsets are never reused, so neither are handles.
  size_t offset = file_size, size = whole_pages(bytes);
  if (ftruncate(memory_file(), file_size += size) != 0) return kOutOfMemory;
  void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory_file(), offset);
  if (mapped == MAP_FAILED) return kOutOfMemory;
  std::memset(mapped, kGarbage, size);
  if (!is_anyones(kind)) hide_from_host(mapped, size);
  int device = current_device();
  device_view[number(mapped)] = {kind,
                                 device,
                                 {number(mapped), number(mapped) + bytes},
                                 {getpid(), memory_file(), device, kind, offset, bytes, {}}};
  ++statistics.allocations;
  *pointer = mapped;
  return kSuccess;
}

int free_memory(void* pointer) {
  if (!pointer) return kSuccess;
  auto region = allocation_at(pointer);
  if (!region) return kInvalidValue;
  if (int status = check_unsafe_call()) return status;
  require_idle_device("a free");
  release(*region);
  return kSuccess;
}

int free_in_stream(void* pointer, void* stream) {
  auto region = allocation_at(pointer);
  return region ? submit(stream, [=] { release(*region); }) : kInvalidValue;
}

int address_range(void** base, size_t* bytes, void* pointer) {
  auto region = look_up(pointer);
  if (!region) return kNotFound;
  if (base) *base = pointer_to(region->range.begin);
  if (bytes) *bytes = size_of(region->range);
  return kSuccess;
}

int pointer_attribute(void* value, int attribute, void* pointer) {
  auto region = look_up(pointer);
  if (!region) return kInvalidValue;
  int& answer = *static_cast<int*>(value);
  switch (attribute) {
    case kMemoryType:
      answer = is_on_host(region->kind) ? kHostType : kDeviceType;
      break;
    case kIsManaged:
      answer = region->kind == Kind::kManaged;
      break;
    case kDeviceOrdinal:
      answer = region->device;
      break;
    default:
      violation("pointer attribute %d is not modelled", attribute);
  }
  return kSuccess;
}

int pointer_attributes(PointerAttributes* attributes, void* pointer) {
  auto region = look_up(pointer);
  if (!region) return answer(attributes, PointerAttributes{kPageableType, -2, nullptr, pointer});
  PointerAttributes found{kDeviceType, region->device, pointer, nullptr};
  if (is_anyones(region->kind)) {
    found.type = is_on_host(region->kind) ? kHostType : kManagedType;
    found.on_host = pointer;
    host_on_device(&found.on_device, pointer, 0);
  }
  return answer(attributes, found);
}

int memory_info(size_t* unused, size_t* total) {
  std::lock_guard lock(mutex);
  *unused = *total = kMemoryBytes;
  for (auto& [address, region] : device_view) {
    if (region.kind <= Kind::kPool && region.device == current_device()) {
      *unused -= std::min(*unused, size_of(region.range));
    }
  }
  return kSuccess;
}

int host_register(void* pointer, size_t bytes, unsigned flags) {
  Range range{number(pointer), number(pointer) + bytes};
  if (bytes == 0 || !is_mapped(range)) return kInvalidValue;
  if (int status = check_unsafe_call()) return status;
  // An inaccessible page stands for a device's registers.
  Mapping mapping = mapping_of(range);
  if (bool(flags & kRegisterIo) != (mapping.is_inaccessible && !kIsHip)) return kInvalidValue;
  // NVIDIA's driver maps them only for an administrator, or with PeerMappingOverride (osmemdesc.c).
  if (mapping.is_inaccessible && !setting("GPU_DOUBLE_IO_MEMORY", kIsHip)) return kNotPermitted;

  std::lock_guard lock(mutex);
  auto next = registrations.lower_bound(range.begin);
  if (find(registrations, range.begin) ||
      (next != registrations.end() && next->first < range.end)) {
    return kAlreadyRegistered;
  }
  if (find(device_view, range.begin)) return kInvalidValue;
  uintptr_t on_device = range.begin;
  if (mapping.is_one_shared_piece) {
    Range pages = pages_of(range);
    void* alias = mremap(pointer_to(pages.begin), 0, size_of(pages), MREMAP_MAYMOVE);
    if (alias == MAP_FAILED) return kOutOfMemory;
    on_device = number(alias) + range.begin % kPage;
  }
  Region region{Kind::kRegistered, current_device(), range, {}, on_device};
  registrations[range.begin] = region;
  region.range = {on_device, on_device + bytes};
  device_view[on_device] = region;
  ++statistics.registrations;
  return kSuccess;
}

int host_unregister(void* pointer) {
  if (int status = check_unsafe_call()) return status;
  require_idle_device("a host unregister");
  std::lock_guard lock(mutex);
  auto found = registrations.find(number(pointer));
  if (found == registrations.end()) return kNotRegistered;
  const Region& region = found->second;
  if (!is_mapped(region.range)) violation("host memory was unmapped while it was registered");
  if (region.on_device != region.range.begin) unmap(device_view[region.on_device].range);
  device_view.erase(region.on_device);
  registrations.erase(found);
  --statistics.registrations;
  return kSuccess;
}

int host_on_device(void** device_pointer, void* pointer, unsigned flags) {
  std::lock_guard lock(mutex);
  Region* region = find(device_view, number(pointer));
  if (region && region->kind == Kind::kPinned && !flags) return answer(device_pointer, pointer);
  region = find(registrations, number(pointer));
  if (!region || flags) return kInvalidValue;
  *device_pointer = pointer_to(region->on_device + number(pointer) - region->range.begin);
  return kSuccess;
}

int ipc_export(IpcHandle* handle, void* pointer) {
  auto region = look_up(pointer);
  if (!region || region->kind > Kind::kUncached) return kInvalidValue;
  std::lock_guard lock(mutex);
  device_view.at(region->range.begin).is_exported = true;
  *handle = region->handle;
  return kSuccess;
}

int ipc_open(void** pointer, IpcHandle handle, unsigned flags) {
  if (flags != 1) return kInvalidValue;
  if (handle.process == getpid()) return kInvalidContext;
  if (handle.device != current_device() && !setting("GPU_DOUBLE_PEER_ACCESS", 1))
    return kNoPeerAccess;
  std::lock_guard lock(mutex);
  for (auto& [address, region] : device_view) {
    if (!std::memcmp(&region.handle, &handle, sizeof handle)) return kAlreadyMapped;
  }
  char path[64];
  std::snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.process, handle.file);
  int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) return kInvalidHandle;
  struct flock claim = import_lock(F_RDLCK, handle);
  fcntl(file, F_OFD_SETLK, &claim);
  bool is_live = lseek(file, handle.offset, SEEK_DATA) == off_t(handle.offset);
  void* mapped =
      is_live ? mmap(nullptr, handle.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, handle.offset)
              : MAP_FAILED;
  close(file);  // The mapping keeps the lock.
  if (mapped == MAP_FAILED) return kInvalidHandle;
  hide_from_host(mapped, handle.bytes);
  device_view[number(mapped)] = {
      Kind::kImported, current_device(), {number(mapped), number(mapped) + handle.bytes}, handle};
  ++statistics.ipc_mappings;
  *pointer = mapped;
  return kSuccess;
}

int ipc_close(void* pointer) {
  require_idle_device("an IPC close");
  std::lock_guard lock(mutex);
  auto found = device_view.find(number(pointer));
  if (found == device_view.end() || found->second.kind != Kind::kImported) return kInvalidValue;
  unmap(found->second.range);
  device_view.erase(found);
  --statistics.ipc_mappings;
  return kSuccess;
}

int copy(void* to, Side to_side, const void* from, Side from_side, size_t bytes, void* stream) {
  if (bytes == 0) return kSuccess;
  auto target = look_up(to), source = look_up(from);
  if (!suits(target, to_side, to, bytes) || !suits(source, from_side, from, bytes))
    return kInvalidValue;
  int capture = 0;
  if (int status = is_capturing(stream, &capture); status == kInvalidHandle) return status;
  // Pageable memory is finished with when the call returns: a small source is staged, and anything
  // else waits for the stream. A graph keeps only the addresses.
  if (!capture && target && !source && bytes <= kLargestStagedUpload) {
    auto* first = static_cast<const char*>(from);
    return submit(stream, [to, staged = std::vector(first, first + bytes)] {
      std::memcpy(to, staged.data(), staged.size());
    });
  }
  if (int status = submit(stream, [=] { std::memmove(to, from, bytes); })) return status;
  return capture || (target && source) ? kSuccess : stream_synchronize(stream);
}

int fill(void* pointer, unsigned char value, size_t bytes, void* stream) {
  if (bytes == 0) return kSuccess;
  if (!suits(look_up(pointer), Side::kDevice, pointer, bytes)) return kInvalidValue;
  return submit(stream, [=] { std::memset(pointer, value, bytes); });
}

}  // namespace gpu_double
