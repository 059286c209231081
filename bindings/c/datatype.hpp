// Keeps what an MPI datatype was made from, since a request may outlive it. That takes about as
// much memory as the constructors' arguments, however many bytes the type covers.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "errors.hpp"

namespace ms::c {

struct Repeat {
  std::int64_t count, stride;  // the stride is in bytes
};

struct Datatype;
using DatatypePtr = std::shared_ptr<const Datatype>;

// A derived type is its blocks in order, all repeated. A predefined type is `size` gapless bytes.
struct Datatype {
  struct Block {
    std::int64_t offset, count;
    DatatypePtr type;
  };

  // Throws if the type cannot be matched. MPI_DATATYPE_NULL has no bytes.
  static DatatypePtr read(MPI_Datatype handle);

  std::vector<Repeat> repeats;  // outermost first
  std::vector<Block> blocks;    // none of them empty
  std::int64_t size = 0, extent = 0, true_lower_bound = 0;
  // A type that mixes elements has "byte", which pairs with any.
  std::string element = "byte";
  std::int64_t itemsize = 1;
};

// A buffer, a count and a datatype, as MPI's calls take them. The default has no bytes.
struct Items {
  Items() = default;
  // `offset` is in bytes.
  Items(const void* buffer, std::int64_t offset, MPI_Count count, MPI_Datatype handle);
  Items(const void* buffer, std::int64_t offset, MPI_Count count, DatatypePtr type);

  [[nodiscard]] std::int64_t bytes() const { return count == 0 ? 0 : count * type->size; }

  std::int64_t address = 0;
  std::int64_t count = 0;
  DatatypePtr type;
};

std::string name_of(MPI_Datatype datatype);

}  // namespace ms::c
