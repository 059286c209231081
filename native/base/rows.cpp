#include "base/rows.hpp"

#include <complex>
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

RowKernel reduce_kernel(ms_op op, std::string_view element) {
  if (element == "int8") return reduce_kernel_for<std::int8_t>(op);
  if (element == "int16") return reduce_kernel_for<std::int16_t>(op);
  if (element == "int32") return reduce_kernel_for<std::int32_t>(op);
  if (element == "int64") return reduce_kernel_for<std::int64_t>(op);
  if (element == "uint8") return reduce_kernel_for<std::uint8_t>(op);
  if (element == "uint16") return reduce_kernel_for<std::uint16_t>(op);
  if (element == "uint32") return reduce_kernel_for<std::uint32_t>(op);
  if (element == "uint64") return reduce_kernel_for<std::uint64_t>(op);
  if (element == "float32") return reduce_kernel_for<float>(op);
  if (element == "float64") return reduce_kernel_for<double>(op);
  if (element == "complex64") return reduce_kernel_for<std::complex<float>>(op);
  if (element == "complex128") return reduce_kernel_for<std::complex<double>>(op);
  throw Error(MS_ERR_USAGE, "cannot reduce ", element,
              ": use an integer type, float32, float64, complex64 or complex128");
}

}  // namespace ms
