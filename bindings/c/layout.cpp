#include "layout.hpp"

#include <algorithm>
#include <array>

namespace ms::c {
namespace {

[[noreturn]] void refuse_datatype(const std::string& which) {
  throw Error(MPI_ERR_TYPE, which,
              " cannot be matched; use contiguous, vector, hvector and subarray datatypes");
}

const char* constructor_of(int combiner) {
  constexpr std::array<std::pair<int, const char*>, 10> kOthers{{
      {MPI_COMBINER_INDEXED, "MPI_Type_indexed"},
      {MPI_COMBINER_HINDEXED, "MPI_Type_create_hindexed"},
      {MPI_COMBINER_INDEXED_BLOCK, "MPI_Type_create_indexed_block"},
      {MPI_COMBINER_HINDEXED_BLOCK, "MPI_Type_create_hindexed_block"},
      {MPI_COMBINER_STRUCT, "MPI_Type_create_struct"},
      {MPI_COMBINER_DARRAY, "MPI_Type_create_darray"},
      {MPI_COMBINER_RESIZED, "MPI_Type_create_resized"},
      {MPI_COMBINER_F90_REAL, "MPI_Type_create_f90_real"},
      {MPI_COMBINER_F90_COMPLEX, "MPI_Type_create_f90_complex"},
      {MPI_COMBINER_F90_INTEGER, "MPI_Type_create_f90_integer"},
  }};
  for (const auto& [known, name] : kOthers) {
    if (known == combiner) return name;
  }
  return "an unknown constructor";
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

// The arguments of a constructor that takes one datatype, in the order of its parameters.
class Contents : NonCopyable {
 public:
  Contents(MPI_Datatype type, const Envelope& envelope) {
    std::vector<int> integers(envelope.integers);
    std::vector<MPI_Aint> addresses(envelope.addresses);
    std::vector<MPI_Count> counts(envelope.counts);
#if MPI_VERSION >= 4
    check_mpi(PMPI_Type_get_contents_c(type, envelope.integers, envelope.addresses, envelope.counts,
                                       1, integers.data(), addresses.data(), counts.data(),
                                       &inner));
#else
    check_mpi(PMPI_Type_get_contents(type, envelope.integers, envelope.addresses, 1,
                                     integers.data(), addresses.data(), &inner));
#endif
    numbers.assign(integers.begin(), integers.end());
    numbers.insert(numbers.end(), addresses.begin(), addresses.end());
    // A large-count type has its arguments in `counts`, except for a subarray's ndims and order.
    numbers.insert(numbers.begin() + (numbers.empty() ? 0 : 1), counts.begin(), counts.end());
  }
  ~Contents() {
    if (Envelope(inner).combiner != MPI_COMBINER_NAMED) PMPI_Type_free(&inner);
  }

  std::vector<std::int64_t> numbers;
  MPI_Datatype inner = MPI_DATATYPE_NULL;
};

std::int64_t extent_of(MPI_Datatype type) {
  MPI_Aint lower_bound = 0;
  MPI_Aint extent = 0;
  check_mpi(PMPI_Type_get_extent(type, &lower_bound, &extent));
  return extent;
}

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

void add_axis(Layout& layout, std::int64_t count, std::int64_t stride) {
  layout.shape.push_back(count);
  layout.strides.push_back(stride);
}

void add_element(Layout& layout, MPI_Datatype type) {
  int size = 0;
  MPI_Aint lower_bound = 0;
  MPI_Aint span = 0;
  check_mpi(PMPI_Type_size(type, &size));
  check_mpi(PMPI_Type_get_true_extent(type, &lower_bound, &span));
  if (size == 0 || span != size) refuse_datatype(name_of(type) + ", which has a gap,");
  layout.element = element_of(type, size);
  layout.itemsize = size;
}

void add_subarray(Layout& layout, const std::vector<std::int64_t>& numbers, std::int64_t extent) {
  const std::int64_t ndim = numbers.front();
  const std::int64_t* sizes = &numbers[1];
  const std::int64_t* subsizes = sizes + ndim;
  const std::int64_t* starts = subsizes + ndim;
  std::int64_t stride = extent;
  for (std::int64_t axis = 0; axis < ndim; ++axis) stride *= sizes[axis];
  for (std::int64_t depth = 0; depth < ndim; ++depth) {
    const std::int64_t axis = numbers.back() == MPI_ORDER_C ? depth : ndim - 1 - depth;
    stride /= std::max<std::int64_t>(sizes[axis], 1);
    layout.offset += starts[axis] * stride;
    add_axis(layout, subsizes[axis], stride);
  }
}

// Adds the outermost axis first, which is the order of MPI's type map.
void add_datatype(Layout& layout, MPI_Datatype type) {
  const Envelope envelope(type);
  const int combiner = envelope.combiner;
  if (combiner == MPI_COMBINER_NAMED) return add_element(layout, type);
  const bool is_vector = combiner == MPI_COMBINER_VECTOR || combiner == MPI_COMBINER_HVECTOR;
  if (!is_vector && combiner != MPI_COMBINER_CONTIGUOUS && combiner != MPI_COMBINER_SUBARRAY &&
      combiner != MPI_COMBINER_DUP) {
    refuse_datatype(text("a datatype from ", constructor_of(combiner)));
  }

  const Contents contents(type, envelope);
  const std::vector<std::int64_t>& numbers = contents.numbers;
  const std::int64_t extent = extent_of(contents.inner);
  if (is_vector) {
    add_axis(layout, numbers[0], numbers[2] * (combiner == MPI_COMBINER_VECTOR ? extent : 1));
    add_axis(layout, numbers[1], extent);
  } else if (combiner == MPI_COMBINER_CONTIGUOUS) {
    add_axis(layout, numbers[0], extent);
  } else if (combiner == MPI_COMBINER_SUBARRAY) {
    add_subarray(layout, numbers, extent);
  }
  add_datatype(layout, contents.inner);
}

}  // namespace

Layout Layout::of(MPI_Count count, MPI_Datatype datatype) {
  if (count < 0) throw Error(MPI_ERR_COUNT, "the count is ", count);
  if (datatype == MPI_DATATYPE_NULL) {
    if (count > 0) refuse_datatype("MPI_DATATYPE_NULL");
    datatype = MPI_BYTE;
  }
  Layout layout;
  add_axis(layout, count, extent_of(datatype));
  add_datatype(layout, datatype);
  return layout;
}

std::int64_t Layout::bytes() const {
  std::int64_t total = itemsize;
  for (const std::int64_t count : shape) total *= count;
  return total;
}

ms_region Layout::region(const void* buffer) const {
  return {.base = reinterpret_cast<void*>(reinterpret_cast<std::intptr_t>(buffer) + offset),
          .itemsize = itemsize,
          .ndim = shape.size(),
          .shape = shape.data(),
          .strides = strides.data()};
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
