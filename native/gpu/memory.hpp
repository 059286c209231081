// Allocates GPU memory, shares it through IPC, and maps host memory for a GPU, on any thread.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "gpu/driver.hpp"

namespace ms::gpu {

// What peers and NICs do to memory while a kernel runs. AMD has a kind of memory for each.
enum class Sharing : std::uint8_t {
  kPrivate,  // They do not touch it.
  kWritten,  // They write it, and then raise a flag.
  kPolled    // They write it while the kernel polls it.
};

// Allocates device memory. Dropping the last reference defers the free (deferred_free.hpp).
std::shared_ptr<std::byte> allocate(Place place, std::size_t bytes, Sharing sharing);

// Whether a running kernel sees what peers and NICs write at `address`. On AMD, that holds only for
// memory from allocate().
bool shows_writes_to_kernels(Place place, const std::byte* address);

// Returns the GPU that an address lies on. Throws if the driver does not know the address.
int device_of(ms_vendor vendor, void* address);

// An IPC handle names a whole allocation, which a memory pool may have cut into many arrays.
struct Export {
  IpcHandle handle;
  std::uint64_t offset;
  std::uint64_t allocation_bytes;
};

// Returns nothing for managed, stream-ordered and virtual memory, which peers and NICs cannot map.
std::optional<Export> export_memory(Place place, std::byte* address);

// Whether a running kernel that sees a NIC's flag also sees the NIC's earlier writes to GPU memory.
// NVIDIA's GPUs before the H100 need a flush for that, which only the host can make.
bool orders_nic_writes(Place place);

// Maps a peer's allocation, once in each process. Drop the result only in a deferred free.
std::shared_ptr<std::byte> import_memory(Place place, const IpcHandle& handle);
// Whether a failed GPU could not unmap an import. Peers must then keep their memory until we exit.
bool has_stuck_imports();

// Maps host pages for a GPU. Destroy it only in a deferred free, and before the pages are freed.
class Pin : NonCopyable {
 public:
  Pin(Place place, std::span<std::byte> pages, bool is_register);
  ~Pin();

  // What to add to a host address to get the device's, if the address is in these pages.
  [[nodiscard]] std::optional<std::ptrdiff_t> shift_of(const void* address) const;

  template <class T>
  [[nodiscard]] T* on_device(T* address) const {
    return reinterpret_cast<T*>(reinterpret_cast<std::byte*>(address) + shift_);
  }

 private:
  Place place_;
  std::span<std::byte> pages_;
  std::ptrdiff_t shift_ = 0;
};

}  // namespace ms::gpu
