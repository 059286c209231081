// The team (see tile.hpp) that runs codecs on the host: one thread, with vectorized loops.
#pragma once

#include <algorithm>
#include <cfenv>
#include <type_traits>

#include "base/codec/coding.h"

#ifdef __clang__
#define MS_INDEPENDENT
#else
#define MS_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace ms_codecs {

struct HostTeam {
  template <class Body>
  static void each(int count, Body body) {
    MS_INDEPENDENT
#pragma GCC unroll 2
    for (int index = 0; index < count; ++index) body(index);
  }

  template <class Body>
  static void each(int rows, int columns, Body body) {
    for (int row = 0; row < rows; ++row) each(columns, [&](int column) { body(row, column); });
  }

  template <class Body>
  static unsigned most(int count, Body body) {
    unsigned most = 0;
    MS_INDEPENDENT
#pragma GCC unroll 2
    for (int index = 0; index < count; ++index) most = std::max(most, body(index));
    return most;
  }

  // The floating-point status flags cost nothing in the loop. The empty asm is a compiler barrier
  // that orders the arithmetic before the test of the flags.
  template <class Work>
  static bool leaves_range(const float* results, Work work) {
    constexpr int kErrors = FE_OVERFLOW | FE_UNDERFLOW;
    if (std::fetestexcept(kErrors) != 0) std::feclearexcept(kErrors);
    work();
    asm volatile("" : : "r"(results) : "memory");
    return std::fetestexcept(kErrors) != 0;
  }

  template <class Body>
  static void with_type(ms_real type, Body body) {
    switch (type) {
      case MS_REAL_FLOAT32:
        return body(std::integral_constant<ms_real, MS_REAL_FLOAT32>{});
      case MS_REAL_FLOAT64:
        return body(std::integral_constant<ms_real, MS_REAL_FLOAT64>{});
      case MS_REAL_FLOAT16:
        return body(std::integral_constant<ms_real, MS_REAL_FLOAT16>{});
      case MS_REAL_BFLOAT16:
        return body(std::integral_constant<ms_real, MS_REAL_BFLOAT16>{});
    }
  }
};

}  // namespace ms_codecs
