#include "datatype.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

namespace ms::c {
namespace {

[[noreturn]] void refuse_datatype(const std::string& which) {
  throw Error(MPI_ERR_TYPE, which, " cannot be matched");
}

// Returns null unless the type is one of Fortran's, which count as predefined.
const char* fortran_constructor_of(int combiner) {
  if (combiner == MPI_COMBINER_F90_REAL) return "MPI_Type_create_f90_real";
  if (combiner == MPI_COMBINER_F90_COMPLEX) return "MPI_Type_create_f90_complex";
  return combiner == MPI_COMBINER_F90_INTEGER ? "MPI_Type_create_f90_integer" : nullptr;
}

struct Envelope {
  explicit Envelope(MPI_Datatype type) {
#if MPI_VERSION >= 4
    check_mpi(PMPI_Type_get_envelope_c(type, &integers, &addresses, &counts, &types, &combiner));
#else
    check_mpi(PMPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner));
#endif
  }

  std::conditional_t<MPI_VERSION >= 4, MPI_Count, int> integers = 0, addresses = 0, counts = 0,
                                                       types = 0;
  int combiner = 0;
};

// The arguments of a constructor, in the order of its parameters.
class Contents : NonCopyable {
 public:
  Contents(MPI_Datatype type, const Envelope& envelope) : types(envelope.types) {
    std::vector<int> integers(envelope.integers);
    std::vector<MPI_Aint> addresses(envelope.addresses);
    std::vector<MPI_Count> counts(envelope.counts);
#if MPI_VERSION >= 4
    check_mpi(PMPI_Type_get_contents_c(type, envelope.integers, envelope.addresses, envelope.counts,
                                       envelope.types, integers.data(), addresses.data(),
                                       counts.data(), types.data()));
#else
    check_mpi(PMPI_Type_get_contents(type, envelope.integers, envelope.addresses, envelope.types,
                                     integers.data(), addresses.data(), types.data()));
#endif
    numbers.assign(integers.begin(), integers.end());
    numbers.insert(numbers.end(), addresses.begin(), addresses.end());
    // A large-count type has its arguments in `counts`, except for a subarray's ndims and order.
    numbers.insert(numbers.begin() + (numbers.empty() ? 0 : 1), counts.begin(), counts.end());
  }
  ~Contents() {
    for (MPI_Datatype& type : types) {
      const int combiner = Envelope(type).combiner;
      if (combiner == MPI_COMBINER_NAMED || fortran_constructor_of(combiner) != nullptr) continue;
      PMPI_Type_free(&type);
    }
  }

  std::vector<std::int64_t> numbers;
  std::vector<MPI_Datatype> types;
};

// Types of the same kind and size get one name, so that MPI_INT matches MPI_INT32_T.
std::string element_of(MPI_Datatype type, int size) {
  const auto is_among = [type](std::initializer_list<MPI_Datatype> types) {
    return std::ranges::find(types, type) != types.end();
  };
  const std::string bits = std::to_string(8 * size);
  if (is_among({MPI_BYTE, MPI_PACKED, MPI_CHAR})) return "byte";
  if (is_among({MPI_FLOAT, MPI_DOUBLE})) return "float" + bits;
  if (is_among({MPI_SIGNED_CHAR, MPI_SHORT, MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_INT8_T,
                MPI_INT16_T, MPI_INT32_T, MPI_INT64_T, MPI_AINT, MPI_OFFSET, MPI_COUNT,
                MPI_2INT})) {
    return type == MPI_2INT ? "int32" : "int" + bits;
  }
  if (is_among({MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED, MPI_UNSIGNED_LONG,
                MPI_UNSIGNED_LONG_LONG, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T})) {
    return "uint" + bits;
  }
  if (is_among({MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_CXX_FLOAT_COMPLEX,
                MPI_CXX_DOUBLE_COMPLEX})) {
    return "complex" + bits;
  }
  return name_of(type);
}

// Returns the span from the type's first byte to its last.
std::int64_t measure(Datatype& type, MPI_Datatype handle) {
  MPI_Count size = 0;
  MPI_Aint lower_bound = 0;
  MPI_Aint extent = 0;
  MPI_Aint span = 0;
#if MPI_VERSION >= 4
  check_mpi(PMPI_Type_size_c(handle, &size));
#else
  check_mpi(PMPI_Type_size_x(handle, &size));
#endif
  check_mpi(PMPI_Type_get_extent(handle, &lower_bound, &extent));
  check_mpi(PMPI_Type_get_true_extent(handle, &lower_bound, &span));
  type.size = size;
  type.extent = extent;
  type.true_lower_bound = lower_bound;
  return span;
}

void add_block(Datatype& type, std::int64_t offset, std::int64_t count, const DatatypePtr& inner) {
  if (count == 0 || inner->size == 0) return;
  if (type.blocks.empty()) {
    type.element = inner->element;
    type.itemsize = inner->itemsize;
  } else if (inner != type.blocks.back().type) {
    if (type.element != inner->element) type.element = "byte";
    type.itemsize = type.element == "byte" ? 1 : std::gcd(type.itemsize, inner->itemsize);
  }
  type.blocks.push_back({offset, count, inner});
}

void add_subarray(Datatype& type, std::span<const std::int64_t> numbers, const DatatypePtr& inner) {
  const std::int64_t ndim = numbers.front();
  const std::int64_t* sizes = &numbers[1];
  const std::int64_t* subsizes = sizes + ndim;
  const std::int64_t* starts = subsizes + ndim;
  std::int64_t offset = 0;
  std::int64_t stride = inner->extent;
  type.repeats.resize(ndim);
  for (std::int64_t depth = ndim - 1; depth >= 0; --depth) {
    const std::int64_t axis = numbers.back() == MPI_ORDER_C ? depth : ndim - 1 - depth;
    type.repeats[depth] = {subsizes[axis], stride};
    offset += starts[axis] * stride;
    stride *= sizes[axis];
  }
  add_block(type, offset, 1, inner);
}

// The arguments are the count, then one length or one for each block, then the displacements.
void add_indexed(Datatype& type, std::span<const std::int64_t> numbers, const DatatypePtr& inner,
                 std::int64_t unit) {
  const std::span displacements = numbers.last(numbers.front());
  const std::span lengths = numbers.subspan(1, numbers.size() - 1 - displacements.size());
  type.blocks.reserve(displacements.size());
  for (std::size_t index = 0; index < displacements.size(); ++index) {
    add_block(type, displacements[index] * unit, lengths[lengths.size() == 1 ? 0 : index], inner);
  }
}

void add_struct(Datatype& type, const Contents& contents) {
  const std::size_t count = contents.types.size();
  std::map<MPI_Datatype, DatatypePtr> known;
  for (std::size_t index = 0; index < count; ++index) {
    const std::int64_t length = contents.numbers[1 + index];
    if (length == 0) continue;
    DatatypePtr& inner = known[contents.types[index]];
    if (!inner) inner = Datatype::read(contents.types[index]);
    add_block(type, contents.numbers[1 + count + index], length, inner);
  }
}

void add_contents(Datatype& type, int combiner, const Contents& contents) {
  if (combiner == MPI_COMBINER_STRUCT) return add_struct(type, contents);
  const std::vector<std::int64_t>& numbers = contents.numbers;
  const DatatypePtr inner = Datatype::read(contents.types.at(0));
  switch (combiner) {
    case MPI_COMBINER_DUP:
    case MPI_COMBINER_RESIZED:
      return add_block(type, 0, 1, inner);
    case MPI_COMBINER_CONTIGUOUS:
      return add_block(type, 0, numbers[0], inner);
    case MPI_COMBINER_VECTOR:
      type.repeats = {{numbers[0], numbers[2] * inner->extent}};
      return add_block(type, 0, numbers[1], inner);
    case MPI_COMBINER_HVECTOR:
      type.repeats = {{numbers[0], numbers[2]}};
      return add_block(type, 0, numbers[1], inner);
    case MPI_COMBINER_SUBARRAY:
      return add_subarray(type, numbers, inner);
    case MPI_COMBINER_INDEXED:
    case MPI_COMBINER_INDEXED_BLOCK:
      return add_indexed(type, numbers, inner, inner->extent);
    case MPI_COMBINER_HINDEXED:
    case MPI_COMBINER_HINDEXED_BLOCK:
      return add_indexed(type, numbers, inner, 1);
    case MPI_COMBINER_DARRAY:
      refuse_datatype("a datatype from MPI_Type_create_darray");
    default:
      refuse_datatype("a datatype from an unknown constructor");
  }
}

}  // namespace

DatatypePtr Datatype::read(MPI_Datatype handle) {
  auto type = std::make_shared<Datatype>();
  if (handle == MPI_DATATYPE_NULL) return type;
  const std::int64_t span = measure(*type, handle);
  if (type->size == 0) return type;
  const Envelope envelope(handle);
  if (envelope.combiner == MPI_COMBINER_NAMED) {
    if (span != type->size) refuse_datatype(name_of(handle) + ", which has a gap,");
    type->element = element_of(handle, static_cast<int>(span));
    type->itemsize = span;
  } else if (const char* constructor = fortran_constructor_of(envelope.combiner)) {
    refuse_datatype(text("a datatype from ", constructor));
  } else {
    add_contents(*type, envelope.combiner, Contents(handle, envelope));
  }
  return type;
}

Items::Items(const void* buffer, std::int64_t offset, MPI_Count count, MPI_Datatype handle)
    : Items(buffer, offset, count, Datatype::read(count > 0 ? handle : MPI_DATATYPE_NULL)) {
  if (count > 0 && handle == MPI_DATATYPE_NULL) refuse_datatype("MPI_DATATYPE_NULL");
}

Items::Items(const void* buffer, std::int64_t offset, MPI_Count count, DatatypePtr type)
    : address(reinterpret_cast<std::intptr_t>(buffer) + offset),
      count(count),
      type(std::move(type)) {
  // The core has the same limit, but listing the runs of such a message could take hours.
  constexpr std::int64_t kLargestMessage = std::int64_t{1} << 40;
  constexpr std::int64_t kLowestAddress = 4096;
  const std::int64_t size = this->type->size;
  if (count < 0) throw Error(MPI_ERR_COUNT, "the count is ", count);
  if (count == 0 || size == 0) return;
  if (size < 0 || count > kLargestMessage / size) {
    throw Error(MPI_ERR_ARG, "a message may have at most 1 TiB");
  }
  if (buffer == MPI_IN_PLACE) throw Error(MPI_ERR_BUFFER, "this buffer cannot be MPI_IN_PLACE");
  if (buffer == MPI_BOTTOM && address + this->type->true_lower_bound < kLowestAddress) {
    throw Error(MPI_ERR_BUFFER,
                "the buffer is null, or is MPI_BOTTOM with a datatype that holds no addresses");
  }
}

std::string name_of(MPI_Datatype datatype) {
  if (datatype == MPI_DATATYPE_NULL) return "MPI_DATATYPE_NULL";
  if (Envelope(datatype).combiner != MPI_COMBINER_NAMED) return "a derived datatype";
  std::array<char, MPI_MAX_OBJECT_NAME> name{};
  int length = 0;
  check_mpi(PMPI_Type_get_name(datatype, name.data(), &length));
  return name.data();
}

}  // namespace ms::c
