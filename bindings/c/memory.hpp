// Allocates memory that peers write directly, and finds the device that a pointer belongs to.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "errors.hpp"

namespace ms::c {

class Allocation : NonCopyable {
 public:
  // Memory on a GPU is zeroed in `stream`.
  Allocation(ms_place place, std::size_t bytes, void* stream);
  ~Allocation();

  const ms_place place;
  const std::size_t bytes;
  void* address = nullptr;

 private:
  ms_gpu_memory* on_gpu_ = nullptr;
};

inline void* pointer_to(std::int64_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Returns the allocation from MPIX_Alloc_direct that contains the address, or null.
std::shared_ptr<Allocation> allocation_at(const void* address);

// Returns all such allocations that hold some of these bytes.
std::vector<std::shared_ptr<Allocation>> allocations_in(const void* address, std::size_t bytes);

using Leased = std::vector<std::shared_ptr<const void>>;

// Returns a lease for a schedule. It keeps the objects alive until collect_leases() ends it.
std::uint64_t lease(Leased objects);
void collect_leases();

// Returns the thread's GPU, or else the newest queue's place. It never loads a driver.
ms_place gpu_in_use();

// Returns nothing for a null pointer. Only the driver of `gpu` is asked.
std::optional<ms_place> place_of(const void* address, ms_place gpu = gpu_in_use());

// Returns whether the address is read-only host memory, such as a constant, which a NIC cannot pin.
bool is_read_only(const void* address);

// Returns the calling thread's GPU, or the host if the thread has none.
ms_place current_place();

// Converts an MPI_QUEUE_TYPE_ constant.
ms_vendor vendor_of(int type);

}  // namespace ms::c
