// A collective in which each block goes straight from its sender to its receiver.
#pragma once

#include "collective.hpp"
#include "datatype.hpp"

namespace ms::c {

// Gives the items of the block with this index, from the arguments of one side of a call.
using Blocks = std::function<Items(int index)>;

// Every block is the same items.
Blocks same_blocks(const void* buffer, MPI_Count count, MPI_Datatype datatype);

Blocks consecutive_blocks(const void* buffer, MPI_Count count, MPI_Datatype datatype);

// Reads the type when a block first needs it, since a call may ignore a side's arguments.
class LazyDatatype {
 public:
  explicit LazyDatatype(MPI_Datatype handle) : handle_(handle) {}

  // The displacement is in extents of the type.
  Items items(const void* buffer, std::int64_t displacement, MPI_Count count);

 private:
  MPI_Datatype handle_;
  DatatypePtr type_;
};

template <class Count, class Displacement>
Blocks displaced_blocks(const void* buffer, const Count* counts, const Displacement* displacements,
                        MPI_Datatype datatype) {
  return [=, type = LazyDatatype(datatype)](int index) mutable {
    required(counts, "the array of counts");
    required(displacements, "the array of displacements");
    return type.items(buffer, displacements[index], counts[index]);
  };
}

template <class Count>
Blocks typed_blocks(const void* buffer, const Count* counts, const MPI_Aint* offsets,
                    const MPI_Datatype* datatypes) {
  return [=](int index) {
    required(counts, "the array of counts");
    required(offsets, "the array of displacements");
    required(datatypes, "the array of datatypes");
    return Items(buffer, offsets[index], counts[index], datatypes[index]);
  };
}

class Exchange : public Collective {
 public:
  [[nodiscard]] std::string name() const override { return name_; }

 protected:
  // The n-th send to a peer with some tag pairs with the peer's n-th receive from this rank.
  struct Edge {
    Items items;
    int peer;  // in MPI_COMM_WORLD
    std::uint16_t tag = 0;
    bool is_piped = false;
  };

  Exchange(MPI_Comm comm, const char* name) : Collective(comm), name_(name) {}

  std::vector<Edge> sends_;
  std::vector<Edge> receives_;
  bool is_in_place_ = false;  // the receives overwrite what is sent

 private:
  [[nodiscard]] ms_request* lower() const override;

  const char* name_;
};

}  // namespace ms::c
