// The innermost loops of copies and reductions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/element.hpp"

namespace ms {

// One axis of a copy: how many steps it takes, and how far each goes on either side.
struct Axis {
  std::int64_t count = 1;
  std::int64_t to_stride = 0;
  std::int64_t from_stride = 0;

  bool operator==(const Axis&) const = default;
};

// Copies or combines `rows.count` runs of `run` bytes.
using RowKernel = void (*)(std::byte* to, const std::byte* from, std::size_t run, const Axis& rows);

RowKernel copy_kernel(std::size_t run);

// Byte offsets that are added to the target and source addresses of a copy.
struct Shift {
  std::ptrdiff_t to = 0;
  std::ptrdiff_t from = 0;
};

// Copies each row together with the row `twin` away. twin_kernel() is null for unsupported runs.
using TwinKernel = void (*)(std::byte* to, const std::byte* from, const Axis& rows, Shift twin);
TwinKernel twin_kernel(std::size_t run);

struct Reduction {
  static Reduction of(Arithmetic arithmetic);

  // Call this after a series of kernels, on their thread, to store the float sums that overflowed.
  static void finish();

  Op op;
  Element element;
  RowKernel kernel;
};

namespace detail {

// Copies any length from Width to 2 * Width with two moves, which may overlap.
template <std::size_t Width>
inline void copy_both_ends(std::byte* to, const std::byte* from, std::size_t bytes) {
  std::memcpy(to, from, Width);
  std::memcpy(to + bytes - Width, from + bytes - Width, Width);
}

}  // namespace detail

// Like memcpy, but avoids the call for lengths that fit in a cache line.
inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes > 64) {
    std::memcpy(to, from, bytes);
  } else if (bytes >= 32) {
    detail::copy_both_ends<32>(to, from, bytes);
  } else if (bytes >= 16) {
    detail::copy_both_ends<16>(to, from, bytes);
  } else if (bytes >= 8) {
    detail::copy_both_ends<8>(to, from, bytes);
  } else if (bytes >= 4) {
    detail::copy_both_ends<4>(to, from, bytes);
  } else if (bytes >= 2) {
    detail::copy_both_ends<2>(to, from, bytes);
  } else if (bytes == 1) {
    *to = *from;
  }
}

}  // namespace ms
