#include "gpu/memory.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "gpu/deferred_free.hpp"

namespace ms::gpu {
namespace {

// Makes a driver call without throwing, for destructors. A failed device is reported elsewhere.
template <class Call>
bool quietly(Place place, Call call) noexcept {
  try {
    const On api(place);
    return api->tolerate(call(*api));
  } catch (const Error&) {
    return false;
  }
}

struct Imports {
  struct Entry {
    void* address = nullptr;
    std::size_t users = 0;
  };
  std::mutex mutex;
  std::map<std::pair<Place, std::array<char, sizeof(IpcHandle)>>, Entry> entries;
  std::atomic<bool> are_stuck{false};
};

struct Allocations {
  std::mutex mutex;
  std::map<const std::byte*, std::size_t> bytes_at;
};

int allocate_on_amd(const Api& api, void** address, std::size_t bytes, Sharing sharing) {
  // Older runtimes have no uncached memory, but a kernel can poll their fine-grained memory.
  if (sharing == Sharing::kPolled &&
      api.tolerate(api.hipExtMallocWithFlags(address, bytes, kUncached))) {
    return 0;
  }
  const int kind = sharing == Sharing::kPrivate ? kCoarseGrained : kFineGrained;
  return api.hipExtMallocWithFlags(address, bytes, kind);
}

}  // namespace

std::shared_ptr<std::byte> allocate(Place place, std::size_t bytes, Sharing sharing) {
  const On api(place);
  void* address = nullptr;
  bytes = std::max<std::size_t>(bytes, 1);
  api->require(api->is_cuda() ? api->cuMemAlloc_v2(&address, bytes)
                              : allocate_on_amd(*api, &address, bytes, sharing),
               text("allocating ", bytes, " bytes on ", place.name()));
  {
    const std::scoped_lock lock(immortal<Allocations>().mutex);
    immortal<Allocations>().bytes_at[static_cast<std::byte*>(address)] = bytes;
  }
  return {
      static_cast<std::byte*>(address), [place](std::byte* memory) {
        {
          const std::scoped_lock lock(immortal<Allocations>().mutex);
          immortal<Allocations>().bytes_at.erase(memory);
        }
        defer_free([=] { quietly(place, [&](const Api& driver) { return driver.free(memory); }); });
      }};
}

bool shows_writes_to_kernels(Place place, const std::byte* address) {
  if (place.vendor != MS_HIP) return true;
  const std::scoped_lock lock(immortal<Allocations>().mutex);
  const auto after = immortal<Allocations>().bytes_at.upper_bound(address);
  return after != immortal<Allocations>().bytes_at.begin() &&
         address < std::prev(after)->first + std::prev(after)->second;
}

bool orders_nic_writes(Place place) {
  if (place.vendor != MS_CUDA) return true;
  const Api& api = Api::of(place.vendor);
  int ordering = 0;
  return api.tolerate(api.cuDeviceGetAttribute(&ordering, kNicWriteOrdering, place.device)) &&
         ordering >= kOrderedForOwner;
}

int device_of(ms_vendor vendor, void* address) {
  const Api& api = Api::of(vendor);
  int device = -1;
  if (!api.tolerate(api.pointer_attribute(&device, kDeviceOrdinal, address)) || device < 0) {
    throw Error(MS_ERR_USAGE, "the GPU's driver does not know its address, ", address);
  }
  return device;
}

std::optional<Export> export_memory(Place place, std::byte* address) {
  const On api(place);
  std::uint64_t is_managed = 0;  // The vendors differ in how many of its bytes they write.
  void* base = nullptr;
  std::size_t bytes = 0;
  Export result{};
  if (!api->tolerate(api->pointer_attribute(&is_managed, kIsManaged, address)) || is_managed != 0 ||
      !api->tolerate(api->address_range(&base, &bytes, address)) ||
      !api->tolerate(api->ipc_export(&result.handle, base))) {
    return std::nullopt;
  }
  result.offset = static_cast<std::uint64_t>(address - static_cast<std::byte*>(base));
  result.allocation_bytes = bytes;
  return result;
}

std::shared_ptr<std::byte> import_memory(Place place, const IpcHandle& handle) {
  const On api(place);
  const std::pair key(place, handle.bytes);
  const std::scoped_lock lock(immortal<Imports>().mutex);
  auto known = immortal<Imports>().entries.find(key);
  if (known == immortal<Imports>().entries.end()) {
    void* address = nullptr;
    int status = api->ipc_open(&address, handle, kLazyPeerAccess);
    // Older HIP defines the lazy-peer-access flag as zero, and refuses any other value.
    if (!api->tolerate(status) && !api->is_cuda()) status = api->ipc_open(&address, handle, 0);
    api->require(status, "mapping the peer's GPU memory");
    known = immortal<Imports>().entries.emplace(key, Imports::Entry{address}).first;
  }
  ++known->second.users;
  return {static_cast<std::byte*>(known->second.address), [key](std::byte* address) {
            const std::scoped_lock dropping(immortal<Imports>().mutex);
            if (--immortal<Imports>().entries.at(key).users > 0) return;
            immortal<Imports>().entries.erase(key);
            const auto close = [&](const Api& driver) { return driver.ipc_close(address); };
            if (!quietly(key.first, close)) immortal<Imports>().are_stuck = true;
          }};
}

bool has_stuck_imports() { return immortal<Imports>().are_stuck; }

Pin::Pin(Place place, std::span<std::byte> pages, bool is_register) : place_(place), pages_(pages) {
  const On api(place);
  // HIP does not support its flag for device registers, and maps them without it.
  const int flags =
      kRegisterPortable | kRegisterMapped | (is_register && api->is_cuda() ? kRegisterIo : 0);
  api->require(
      api->host_register(pages.data(), pages.size(), flags),
      is_register ? "mapping the NIC's doorbell for the GPU" : "mapping host memory for the GPU");
  void* mapped = nullptr;
  const int status = api->host_on_device(&mapped, pages.data(), 0);
  if (status != 0) api->host_unregister(pages.data());
  api->require(status, "finding host memory on the GPU");
  shift_ = static_cast<std::byte*>(mapped) - pages.data();
}

Pin::~Pin() {
  quietly(place_, [&](const Api& api) { return api.host_unregister(pages_.data()); });
}

std::optional<std::ptrdiff_t> Pin::shift_of(const void* address) const {
  const auto offset =
      reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(pages_.data());
  return offset < pages_.size() ? std::optional(shift_) : std::nullopt;
}

}  // namespace ms::gpu
