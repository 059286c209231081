#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "gpu/driver.hpp"

namespace ms::gpu {

// What peers and NICs do to memory while a kernel runs. AMD has a kind of memory for each.
enum class Sharing : std::uint8_t {
  kPrivate,  // nothing
  kWritten,  // they write it, and then raise a flag
  kPolled    // they write it while the kernel is looking
};

// Device memory. Dropping it defers its free.
std::shared_ptr<std::byte> allocate(Place place, std::size_t bytes, Sharing sharing);

// Whether a running kernel sees what peers and NICs write there. On AMD, only in ours.
bool shows_writes_to_kernels(Place place, const std::byte* address);

// Which of the vendor's GPUs an address lies on. Throws if none.
int device_of(ms_vendor vendor, void* address);

// A handle names a whole allocation, of which a pool makes many arrays.
struct Export {
  IpcHandle handle;
  std::uint64_t offset;
  std::uint64_t allocation_bytes;
};

// Nothing for managed, stream-ordered and virtual memory, which neither peers nor NICs can map.
std::optional<Export> export_memory(Place place, std::byte* address);

// Whether a running kernel that sees a NIC's flag also sees what it wrote to GPU memory before.
// NVIDIA's GPUs before the H100 need a flush for that, which only the host can make.
bool orders_nic_writes(Place place);

// A peer's allocation, mapped once in a process. Drop it only in a deferred free.
std::shared_ptr<std::byte> import_memory(Place place, const IpcHandle& handle);
// A GPU that has failed cannot unmap. The owners must then keep that memory while we live.
bool has_stuck_imports();

// Host pages, mapped for a device. Destroy it only in a deferred free, and before the pages.
class Pin {
 public:
  Pin(Place place, std::span<std::byte> pages, bool is_register);
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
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
