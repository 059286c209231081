// Memory that peers write directly, and where a pointer's memory lies.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "errors.hpp"

namespace ms::c {

class Allocation {
 public:
  // On a GPU it is zeroed in `stream`.
  Allocation(ms_place place, std::size_t bytes, void* stream);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  const ms_place place;
  const std::size_t bytes;
  void* address = nullptr;

 private:
  ms_gpu_memory* on_gpu_ = nullptr;
};

using Allocations = std::vector<std::shared_ptr<Allocation>>;

// The one from MPIX_Alloc_direct that holds an address, or null.
std::shared_ptr<Allocation> allocation_at(const void* address);

// A number for a schedule, which keeps the allocations until the core gives it back.
std::uint64_t lease(Allocations allocations);
void collect_leases();

// A null pointer has none.
std::optional<ms_place> place_of(const void* address);

// Whether it is host memory that cannot be written, such as a constant. A NIC cannot pin that.
bool is_read_only(const void* address);

// The calling thread's GPU, or the host if it has none.
ms_place current_place();

// For an MPI_QUEUE_TYPE_ constant.
ms_vendor vendor_of(int type);

}  // namespace ms::c
