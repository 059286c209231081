// The GPU kernel's own flag functions, compiled for the host, across every edge of a count.
#include "check.hpp"

#define __global__
#define __device__
#define __host__
#define __shared__ static
#define __launch_bounds__(...)

namespace ms_device {

inline constexpr struct {
  unsigned x = 1;
} threadIdx, blockIdx, blockDim, gridDim;

// Declared for the rest of the kernel, which is not run.
inline void __threadfence() {}
inline void __threadfence_system() {}
inline void __syncthreads() {}
template <class T>
T atomicAdd(T*, T) {
  fail("not run");
}
template <class T>
T atomicMin(T*, T) {
  fail("not run");
}
template <class T>
T atomicCAS(T*, T, T) {
  fail("not run");
}

}  // namespace ms_device

#include "stream/gpu/advance.cu"

CASE(a_gate_opens_at_its_count_and_not_before) {
  using namespace ms_device;
  for (const u64 edge : {1ULL << 31, 1ULL << 32, 1ULL << 63, 0ULL}) {
    for (const i64 lag : {-1, 0, 1, 8}) {  // as the transports use them
      for (int raised = -12; raised <= 12; ++raised) {
        u64 word = 0;
        const Flag flag{.word = &word, .lag = lag};
        raise_flag(flag, 0, edge + raised);
        for (int wanted = -12; wanted <= 12; ++wanted) {
          CHECK(is_open(flag, 0, edge + wanted) == (raised + lag >= wanted));
        }
      }
    }
  }
}
