// Describes `count` items of an MPI datatype as the strided array that the core takes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "errors.hpp"

namespace ms::c {

struct Layout {
  // Throws if the datatype is not a strided array.
  static Layout of(MPI_Count count, MPI_Datatype datatype);

  [[nodiscard]] std::int64_t bytes() const;
  // The region points into this layout, and must not outlive it.
  [[nodiscard]] ms_region region(const void* buffer) const;

  std::string element;
  std::int64_t itemsize = 0;
  std::int64_t offset = 0;  // of the first element, in bytes
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
};

std::string name_of(MPI_Datatype datatype);

}  // namespace ms::c
