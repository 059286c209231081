#include "base/rows.hpp"

#include <cstdlib>

#include "base/arithmetic.hpp"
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
struct ReduceRows {
  static void run(std::byte* to, const std::byte* from, std::size_t run, const Axis& rows) {
    constexpr std::size_t kVector = 16;
    const auto [count, to_stride, from_stride] = rows;
    for (std::int64_t row = 0; row < count; ++row, to += to_stride, from += from_stride) {
      std::size_t at = 0;
      for (; at + kVector <= run; at += kVector) {
        arithmetic::combine<Op, T, kVector>(to + at, to + at, from + at);
      }
      for (; at < run; at += sizeof(T)) arithmetic::combine<Op, T>(to + at, to + at, from + at);
    }
  }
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

Reduction Reduction::of(ms_op op, std::string_view name) {
  const Element element = reducible(name, op);
  if (is_half(element)) throw Error(MS_ERR_INTERNAL, name, " needs a fold, which rounds only once");
  return {op, element, with_type_of(element, [op]<class T>(T) -> RowKernel {
            return arithmetic::instance_for<ReduceRows, T>(op);
          })};
}

}  // namespace ms
