// Atomic accesses with an order and a scope, as in C++. NVRTC has no header for them.
#ifndef MS_STREAM_GPU_ATOMICS_CUH
#define MS_STREAM_GPU_ATOMICS_CUH

#include "tables.hpp"

// A function that takes the Launch must be inlined, or each thread makes its own copy of it.
#define MS_INLINE __device__ inline __attribute__((always_inline))
#define MS_OUT_OF_LINE __device__ inline __attribute__((noinline))
// Unrolling every loop would make the kernel take 50% longer to compile.
#define MS_ROLLED _Pragma("unroll 1")
// A small array stays in registers only if the loops over it are unrolled.
#define MS_UNROLLED _Pragma("unroll")

namespace ms_device {

enum Order { kRelaxed = 0, kAcquire = 2, kRelease = 3, kAcquireRelease = 4 };
enum Scope { kGpu, kSystem };

#ifdef __CUDA_ARCH__

#if __CUDA_ARCH__ < 700
#error "mpistream needs an NVIDIA GPU of compute capability 7.0 or later"
#endif

#define MS_PTX(operation, rest, ...)                   \
  if constexpr (S == kSystem) {                        \
    asm volatile(operation ".sys" rest : __VA_ARGS__); \
  } else {                                             \
    asm volatile(operation ".gpu" rest : __VA_ARGS__); \
  }

template <Order O, Scope S>
MS_INLINE u64 load(const u64& word) {
  u64 value;
  if constexpr (O == kRelaxed) {
    MS_PTX("ld.relaxed", ".u64 %0, [%1];", "=l"(value) : "l"(&word))
  } else {
    MS_PTX("ld.acquire", ".u64 %0, [%1];", "=l"(value) : "l"(&word) : "memory")
  }
  return value;
}

template <Order O, Scope S>
MS_INLINE void store(u64& word, u64 value) {
  if constexpr (O == kRelaxed) {
    MS_PTX("st.relaxed", ".u64 [%0], %1;", : "l"(&word), "l"(value))
  } else {
    MS_PTX("st.release", ".u64 [%0], %1;", : "l"(&word), "l"(value) : "memory")
  }
}

#define MS_PTX_ADD(order) \
  MS_PTX("atom." order, ".add.u64 %0, [%1], %2;", "=l"(before) : "l"(&word), "l"(value) : "memory")

template <Order O, Scope S>
MS_INLINE u64 fetch_add(u64& word, u64 value) {
  u64 before;
  if constexpr (O == kRelaxed) {
    MS_PTX_ADD("relaxed")
  } else if constexpr (O == kAcquire) {
    MS_PTX_ADD("acquire")
  } else if constexpr (O == kRelease) {
    MS_PTX_ADD("release")
  } else {
    MS_PTX_ADD("acq_rel")
  }
  return before;
}

MS_INLINE void stop_with_error() { __trap(); }

#else

template <Scope S>
constexpr int kHipScope = S == kSystem ? __HIP_MEMORY_SCOPE_SYSTEM : __HIP_MEMORY_SCOPE_AGENT;

template <Order O, Scope S>
MS_INLINE u64 load(const u64& word) {
  return __hip_atomic_load(const_cast<u64*>(&word), O, kHipScope<S>);
}

template <Order O, Scope S>
MS_INLINE void store(u64& word, u64 value) {
  __hip_atomic_store(&word, value, O, kHipScope<S>);
}

template <Order O, Scope S>
MS_INLINE u64 fetch_add(u64& word, u64 value) {
  return __hip_atomic_fetch_add(&word, value, O, kHipScope<S>);
}

MS_INLINE void stop_with_error() { __builtin_trap(); }

#endif

// These access a word that is shared with the host, a peer or a NIC. They order nothing else.
MS_INLINE u64 load_relaxed(const u64& word) { return load<kRelaxed, kSystem>(word); }
MS_INLINE void store_relaxed(u64& word, u64 value) { store<kRelaxed, kSystem>(word, value); }

MS_INLINE u64 lesser(u64 a, u64 b) { return a < b ? a : b; }

}  // namespace ms_device

#endif
