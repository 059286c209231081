#include "base/rows.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <unordered_map>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "base/partials.hpp"

namespace ms {
namespace {

// A Run of zero stands for a length that is known only at run time.
template <std::size_t Run>
void copy_rows(std::byte* to, const std::byte* from, std::size_t run, const Axis& rows) {
  const auto [count, to_stride, from_stride] = rows;  // A copy, or each store would reload them.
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

// Maps an address to the true value of a sum that has overflowed in this thread's current copy. The
// array holds an infinity meanwhile, so every later addition to it reaches add_with_care too.
template <class T>
auto& overflows() {
  thread_local std::unordered_map<std::byte*, ms_partials::Extended<T>> sums;
  return sums;
}
thread_local constinit bool has_overflows = false;

template <class T>
[[gnu::cold, gnu::noinline]] void add_with_care(std::byte* to, const std::byte* from,
                                                std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += sizeof(T)) {
    ms_partials::Extended<T> a{}, b{};
    std::memcpy(&a.value, to + at, sizeof(T));
    std::memcpy(&b.value, from + at, sizeof(T));
    arithmetic::combine<Op::kSum, T>(to + at, to + at, from + at);
    if (std::isfinite(a.value) && std::isfinite(b.value) && std::isinf(a.value + b.value)) {
      overflows<T>()[to + at] = a + b;
      has_overflows = true;
    } else if (const auto known = overflows<T>().find(to + at); known != overflows<T>().end()) {
      known->second = known->second + b;
    }
  }
}

template <class T>
void store_overflows() {
  for (const auto& [address, sum] : std::exchange(overflows<T>(), {})) {
    const T rounded = sum.rounded();
    std::memcpy(address, &rounded, sizeof rounded);
  }
}

template <Op Kind, class T, std::size_t Bytes>
[[gnu::always_inline]] inline void reduce(std::byte* to, const std::byte* from) {
  if constexpr (Kind != Op::kSum || std::is_integral_v<T>) {
    arithmetic::combine<Kind, T, Bytes>(to, to, from);
  } else if constexpr (arithmetic::kIsComplex<T>) {
    reduce<Kind, typename T::value_type, Bytes>(to, from);
  } else if constexpr (Bytes == sizeof(T)) {
    T a, b;
    std::memcpy(&a, to, sizeof a);
    std::memcpy(&b, from, sizeof b);
    a += b;
    if (!std::isfinite(a)) return add_with_care<T>(to, from, Bytes);
    std::memcpy(to, &a, sizeof a);
  } else if (!arithmetic::add_if_finite<T, Bytes, 1>(to, to, from, 0)) {
    add_with_care<T>(to, from, Bytes);
  }
}

template <Op Kind, class T>
struct ReduceRows {
  static void run(std::byte* to, const std::byte* from, std::size_t run, const Axis& rows) {
    constexpr std::size_t kVector = 16;
    const auto [count, to_stride, from_stride] = rows;
    if (run == sizeof(T)) {  // a face across the last axis
      for (std::int64_t row = 0; row < count; ++row) {
        reduce<Kind, T, sizeof(T)>(to + row * to_stride, from + row * from_stride);
      }
      return;
    }
    for (std::int64_t row = 0; row < count; ++row, to += to_stride, from += from_stride) {
      std::size_t at = 0;
      for (; at + kVector <= run; at += kVector) reduce<Kind, T, kVector>(to + at, from + at);
      for (; at < run; at += sizeof(T)) reduce<Kind, T, sizeof(T)>(to + at, from + at);
    }
  }
};

bool has_own_kernel(std::size_t run) { return std::has_single_bit(run) && run <= 16; }

}  // namespace

RowKernel copy_kernel(std::size_t run) {
  constexpr std::array kKernels{copy_rows<1>, copy_rows<2>, copy_rows<4>, copy_rows<8>,
                                copy_rows<16>};
  return has_own_kernel(run) ? kKernels[std::countr_zero(run)] : copy_rows<0>;
}

TwinKernel twin_kernel(std::size_t run) {
  constexpr std::array kKernels{copy_twin_rows<1>, copy_twin_rows<2>, copy_twin_rows<4>,
                                copy_twin_rows<8>, copy_twin_rows<16>};
  return has_own_kernel(run) ? kKernels[std::countr_zero(run)] : nullptr;
}

void Reduction::finish() {
  if (!std::exchange(has_overflows, false)) return;
  store_overflows<float>();
  store_overflows<double>();
}

Reduction Reduction::of(Arithmetic wanted) {
  const Op op = wanted.op;
  const Element element = wanted.element;
  if (is_half(element))
    throw Error(MS_ERR_INTERNAL, "16-bit floats need a fold, which rounds once");
  return {op, element, with_type_of(element, [op]<class T>(T) -> RowKernel {
            return arithmetic::instance_for<ReduceRows, T>(op);
          })};
}

}  // namespace ms
