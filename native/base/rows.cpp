#include "base/rows.hpp"

#include <array>
#include <complex>
#include <cstdlib>
#include <type_traits>

#include "base/error.hpp"

namespace ms {
namespace {

// A Run of zero stands for a length that is known only at run time.
template <std::size_t Run>
void copy_rows(std::byte* to, const std::byte* from, std::size_t run, const Axis& rows) {
  const auto [count, to_stride, from_stride] = rows;  // copied, or every store would reload them
#pragma GCC unroll 4
  for (std::int64_t row = 0; row < count; ++row) {
    if constexpr (Run == 0) {
      copy_bytes(to + row * to_stride, from + row * from_stride, run);
    } else {
      std::memcpy(to + row * to_stride, from + row * from_stride, Run);
    }
  }
}

template <std::size_t Run>
void copy_twin_rows(std::byte* to, const std::byte* from, const Axis& rows, Shift twin) {
  constexpr std::int64_t kAhead = 16;  // the hardware does not prefetch strides this long
  const auto [count, to_stride, from_stride] = rows;
  const bool is_far_apart = std::abs(to_stride) >= 512 || std::abs(from_stride) >= 512;
  for (std::int64_t row = 0; row < count; ++row, to += to_stride, from += from_stride) {
    if (is_far_apart) {
      __builtin_prefetch(to + kAhead * to_stride, 1);
      __builtin_prefetch(from + kAhead * from_stride);
    }
    std::memcpy(to, from, Run);
    std::memcpy(to + twin.to, from + twin.from, Run);
  }
}

template <ms_op Op, class T>
T combine(T mine, T theirs) {
  if constexpr (Op == MS_OP_MIN) {
    return mine < theirs || mine != mine ? mine : theirs;  // a NaN on either side wins
  } else if constexpr (Op == MS_OP_MAX) {
    return mine > theirs || mine != mine ? mine : theirs;
  } else if constexpr (std::is_integral_v<T>) {
    // Unsigned arithmetic wraps, as NumPy's does.
    using Wide = std::common_type_t<std::make_unsigned_t<T>, unsigned>;
    const auto left = static_cast<Wide>(static_cast<std::make_unsigned_t<T>>(mine));
    const auto right = static_cast<Wide>(static_cast<std::make_unsigned_t<T>>(theirs));
    return static_cast<T>(Op == MS_OP_SUM ? left + right : left * right);
  } else {
    return Op == MS_OP_SUM ? mine + theirs : mine * theirs;
  }
}

template <ms_op Op, class T>
void reduce_rows(std::byte* to, const std::byte* from, std::size_t run, const Axis& rows) {
  const auto [count, to_stride, from_stride] = rows;
  for (std::int64_t row = 0; row < count; ++row) {
    std::byte* target = to + row * to_stride;
    const std::byte* source = from + row * from_stride;
    for (std::size_t at = 0; at < run; at += sizeof(T)) {
      T mine;  // through memcpy, since a user's array need not be aligned
      T theirs;
      std::memcpy(&mine, target + at, sizeof(T));
      std::memcpy(&theirs, source + at, sizeof(T));
      mine = combine<Op>(mine, theirs);
      std::memcpy(target + at, &mine, sizeof(T));
    }
  }
}

template <class T>
RowKernel reduce_kernel_for(ms_op op) {
  if (op == MS_OP_SUM) return reduce_rows<MS_OP_SUM, T>;
  if (op == MS_OP_PROD) return reduce_rows<MS_OP_PROD, T>;
  if constexpr (std::is_arithmetic_v<T>) {
    return op == MS_OP_MIN ? reduce_rows<MS_OP_MIN, T> : reduce_rows<MS_OP_MAX, T>;
  } else {
    throw Error(MS_ERR_USAGE, "complex numbers have no minimum or maximum");
  }
}

struct ElementType {
  std::string_view name;
  std::size_t alignment;
  RowKernel (*kernel_for)(ms_op);
};

template <class T>
constexpr ElementType type(std::string_view name) {
  return {name, alignof(T), reduce_kernel_for<T>};
}

// In the order of Element.
constexpr std::array kElementTypes{
    type<std::int8_t>("int8"),
    type<std::int16_t>("int16"),
    type<std::int32_t>("int32"),
    type<std::int64_t>("int64"),
    type<std::uint8_t>("uint8"),
    type<std::uint16_t>("uint16"),
    type<std::uint32_t>("uint32"),
    type<std::uint64_t>("uint64"),
    type<float>("float32"),
    type<double>("float64"),
    type<std::complex<float>>("complex64"),
    type<std::complex<double>>("complex128"),
};

}  // namespace

RowKernel copy_kernel(std::size_t run) {
  switch (run) {
    case 1:
      return copy_rows<1>;
    case 2:
      return copy_rows<2>;
    case 4:
      return copy_rows<4>;
    case 8:
      return copy_rows<8>;
    case 16:
      return copy_rows<16>;
    default:
      return copy_rows<0>;
  }
}

TwinKernel twin_kernel(std::size_t run) {
  switch (run) {
    case 1:
      return copy_twin_rows<1>;
    case 2:
      return copy_twin_rows<2>;
    case 4:
      return copy_twin_rows<4>;
    case 8:
      return copy_twin_rows<8>;
    case 16:
      return copy_twin_rows<16>;
    default:
      return nullptr;
  }
}

std::size_t alignment_of(Element element) {
  return kElementTypes.at(static_cast<std::size_t>(element)).alignment;
}

Reduction Reduction::of(ms_op op, std::string_view element) {
  for (std::size_t index = 0; index < kElementTypes.size(); ++index) {
    const ElementType& known = kElementTypes.at(index);
    if (known.name == element) return {op, static_cast<Element>(index), known.kernel_for(op)};
  }
  throw Error(MS_ERR_USAGE, "cannot reduce ", element,
              ": use an integer type, float32, float64, complex64 or complex128");
}

}  // namespace ms
