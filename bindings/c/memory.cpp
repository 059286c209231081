#include "memory.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <mutex>

#include "queue.hpp"

namespace ms::c {
namespace {

struct DirectMemory {
  // A forked child may allocate and free, so no other thread may hold the mutex at a fork. The core
  // registered its handlers earlier, so a fork locks its mutex after this one, just as a free does.
  DirectMemory() {
    const auto unlock = [] { immortal<DirectMemory>().mutex.unlock(); };
    pthread_atfork([] { immortal<DirectMemory>().mutex.lock(); }, unlock, unlock);
  }

  std::mutex mutex;
  std::map<const void*, std::shared_ptr<Allocation>> by_address;
};

std::shared_ptr<Allocation> allocate(ms_vendor vendor, std::size_t bytes, void* const* stream) {
  if (vendor == MS_HOST) return std::make_shared<Allocation>(ms_place{}, bytes, nullptr);
  // CUDA and HIP use device 0 until the program selects another.
  const ms_place current = current_place();
  const ms_place place{vendor, current.vendor == vendor ? current.device : 0};
  if (stream != nullptr) return std::make_shared<Allocation>(place, bytes, *stream);

  void* own_stream = nullptr;
  check(ms_gpu_intake_stream(place, &own_stream));
  auto allocation = std::make_shared<Allocation>(place, bytes, own_stream);
  Queue(vendor, own_stream).close();  // waits, or the zeroing could follow the caller's writes
  return allocation;
}

}  // namespace

Allocation::Allocation(ms_place place, std::size_t bytes, void* stream)
    : place(place), bytes(std::max<std::size_t>(bytes, 1)) {
  check(place.vendor == MS_HOST ? ms_memory_allocate(this->bytes, &address)
                                : ms_gpu_allocate(place, this->bytes, stream, &on_gpu_, &address));
}

Allocation::~Allocation() {
  if (on_gpu_ != nullptr) {
    ms_gpu_free(on_gpu_);
  } else {
    ms_memory_free(address);
  }
}

std::shared_ptr<Allocation> allocation_at(const void* address) {
  const auto found = allocations_in(address, 1);
  return found.empty() ? nullptr : found.front();
}

std::vector<std::shared_ptr<Allocation>> allocations_in(const void* address, std::size_t bytes) {
  auto& direct = immortal<DirectMemory>();
  const std::scoped_lock lock(direct.mutex);
  std::vector<std::shared_ptr<Allocation>> found;
  auto after = direct.by_address.lower_bound(static_cast<const char*>(address) + bytes);
  while (after != direct.by_address.begin()) {
    const std::shared_ptr<Allocation>& allocation = (--after)->second;
    const void* end = static_cast<const char*>(allocation->address) + allocation->bytes;
    if (!std::less()(address, end)) break;
    found.push_back(allocation);
  }
  return found;
}

std::uint64_t lease(Leased objects) {
  return reinterpret_cast<std::uintptr_t>(new Leased(std::move(objects)));
}

void collect_leases() {
  if (ms_rank_check() != MS_OK) return;  // in a forked child, the leases are the parent's
  ms_gpu_run_deferred_frees();
  for (std::uint64_t number = 0; ms_has_leases() != 0 && ms_collect_leases(&number, 1) == 1;) {
    delete reinterpret_cast<Leased*>(number);
    ms_gpu_run_deferred_frees();
  }
}

ms_place current_place() {
  ms_place place{};
  const char* pci_address = nullptr;
  check(ms_gpu_current(&place, &pci_address));
  return place;
}

ms_place gpu_in_use() {
  const ms_place current = current_place();
  return current.vendor != MS_HOST ? current : Queue::newest_place().value_or(current);
}

std::optional<ms_place> place_of(const void* address, ms_place gpu) {
  if (address == nullptr) return std::nullopt;
  if (const auto allocation = allocation_at(address)) return allocation->place;
  const bool is_on_gpu =
      gpu.vendor != MS_HOST &&
      ms_gpu_locate(gpu.vendor, const_cast<void*>(address), &gpu.device) == MS_OK;
  return is_on_gpu ? gpu : ms_place{};
}

bool is_read_only(const void* address) {
  // MADV_POPULATE_WRITE faults the page in as a write would, but changes nothing. It also fails on
  // GPU memory and before Linux 5.14, so after a failure the mapping's permissions decide.
  constexpr int kPopulateWrite = 23;
  const auto position = reinterpret_cast<std::uintptr_t>(address);
  const std::uintptr_t page = position - position % sysconf(_SC_PAGESIZE);
  if (madvise(reinterpret_cast<void*>(page), 1, kPopulateWrite) == 0) return false;

  std::ifstream mappings("/proc/self/maps");
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  char dash = 0;
  for (std::string rest; std::getline(mappings >> std::hex >> begin >> dash >> end, rest);) {
    if (begin <= position && position < end) return rest.starts_with(" r-");
  }
  return false;
}

ms_vendor vendor_of(int type) {
  if (type == MPI_QUEUE_TYPE_HOST) return MS_HOST;
  if (type == MPI_QUEUE_TYPE_CUDA) return MS_CUDA;
  if (type == MPI_QUEUE_TYPE_HIP) return MS_HIP;
  throw Error(MPI_ERR_ARG, "the type must be MPI_QUEUE_TYPE_HOST, _CUDA or _HIP, not ", type);
}

extern "C" {

int MPIX_Alloc_direct(MPI_Aint size, int type, void* stream, void* baseptr) {
  return guard(MPI_COMM_WORLD, __func__, [&] {
    void*& base = required(static_cast<void**>(baseptr), "baseptr");
    if (size < 0) throw Error(MPI_ERR_ARG, "the size is ", size);
    const auto allocation = allocate(vendor_of(type), size, static_cast<void**>(stream));
    const std::scoped_lock lock(immortal<DirectMemory>().mutex);
    immortal<DirectMemory>().by_address[allocation->address] = allocation;
    base = allocation->address;
  });
}

int MPIX_Free_direct(void* base) {
  return guard(MPI_COMM_WORLD, __func__, [&] {
    if (base == nullptr) return;
    {
      const std::scoped_lock lock(immortal<DirectMemory>().mutex);
      if (immortal<DirectMemory>().by_address.erase(base) == 0) {
        throw Error(MPI_ERR_BASE, base, " is not from MPIX_Alloc_direct, or is already freed");
      }
    }
    collect_leases();
  });
}

}  // extern "C"
}  // namespace ms::c
