// The device language, for g++. The compiler puts kernel_abi.hpp and this before the source.
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
// The engine exchanges the module's thread-local storage when it changes blocks.
#define __shared__ static thread_local
#define __syncthreads() void(gpu_double_hooks.barrier(__COUNTER__, false))
#define __syncthreads_or(vote) int(gpu_double_hooks.barrier(__COUNTER__, int(vote) != 0) != 0)
#define __syncthreads_and(vote) int(gpu_double_hooks.barrier(__COUNTER__, int(vote) == 0) == 0)
#define GPU_DOUBLE_UNCHECKED __attribute__((used, no_sanitize_address, no_sanitize_undefined))

using size_t = unsigned long;

extern "C" {
gpu_double::Hooks gpu_double_hooks;
static thread_local gpu_double::Place gpu_double_place;
gpu_double::Place* gpu_double_find_place() { return &gpu_double_place; }

float sqrtf(float), fabsf(float);
double sqrt(double), fabs(double);
int printf(const char*, ...);
}

#define threadIdx (gpu_double_place.thread)
#define blockIdx (gpu_double_place.block)
#define blockDim (gpu_double_place.block_size)
#define gridDim (gpu_double_place.grid_size)

inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() {
  __threadfence();
  gpu_double_hooks.fence();
}
#define __cudart_builtin__
extern "C" inline void cudaGraphSetConditional(unsigned long long handle, unsigned value) {
  gpu_double_hooks.set_condition(handle, value);
}
inline long long clock64() { return static_cast<long long>(__builtin_ia32_rdtsc()); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned long long>(static_cast<unsigned __int128>(a) * b >> 64);
}

#define __HIP_MEMORY_SCOPE_SINGLETHREAD 1
#define __HIP_MEMORY_SCOPE_WAVEFRONT 2
#define __HIP_MEMORY_SCOPE_WORKGROUP 3
#define __HIP_MEMORY_SCOPE_AGENT 4
#define __HIP_MEMORY_SCOPE_SYSTEM 5

// Macros, because g++ takes an order that is not a constant for the strongest.
#define __hip_atomic_load(word, order, scope) \
  __atomic_load_n(gpu_double::Atomic(word, true, false, order, scope).address, order)
#define __hip_atomic_store(word, value, order, scope) \
  __atomic_store_n(gpu_double::Atomic(word, false, true, order, scope).address, value, order)
#define __hip_atomic_fetch_add(word, value, order, scope) \
  __atomic_fetch_add(gpu_double::Atomic(word, true, true, order, scope).address, value, order)
#define __hip_atomic_exchange(word, value, order, scope) \
  __atomic_exchange_n(gpu_double::Atomic(word, true, true, order, scope).address, value, order)

namespace gpu_double {

// A temporary, which tells the engine before the operation and after it.
template <class T>
struct Atomic {
  Atomic(T* word, bool reads, bool writes, int order, int scope)
      : address(word), reads(reads), order(order), scope(scope) {
    // The alignment sanitizer does not look into the builtins.
    if (reinterpret_cast<size_t>(word) % sizeof(T)) {
      gpu_double_hooks.fault("misaligned access in a kernel");
    }
    if (scope < __HIP_MEMORY_SCOPE_SINGLETHREAD || scope > __HIP_MEMORY_SCOPE_SYSTEM) {
      gpu_double_hooks.fault("an atomic has no valid scope");
    }
    gpu_double_hooks.before_atomic(word, writes, order, scope);
  }
  ~Atomic() { gpu_double_hooks.after_atomic(address, reads, order, scope); }

  T* address;
  bool reads;
  int order, scope;
};

template <class T, class Change>
T update(T* word, Change change) {
  T seen;
  __atomic_load(word, &seen, __ATOMIC_RELAXED);
  for (;;) {
    T next = change(seen);
    if (__atomic_compare_exchange(word, &seen, &next, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
      return seen;
    }
  }
}

template <auto Kernel>
struct Signature;

template <class... Parameters, void (*Kernel)(Parameters...)>
struct Signature<Kernel> {
  template <size_t... Index>
  static void call(void** parameters) {
    Kernel(*static_cast<Parameters*>(parameters[Index])...);
  }
  static constexpr size_t kCount = sizeof...(Parameters);
  static constexpr size_t kSizes[] = {sizeof(Parameters)..., 0};
  static constexpr Entry kEntry{kCount, kSizes, call<__integer_pack(sizeof...(Parameters))...>};
};

// The sanitizers' instrumentation calls these, in place of their own libraries.
#define GPU_DOUBLE_CHECK(kind, bytes)                                     \
  static void kind##bytes(size_t) asm("__asan_" #kind #bytes "_noabort"); \
  GPU_DOUBLE_UNCHECKED void kind##bytes(size_t address) { gpu_double_hooks.kind(address, bytes); }
// clang-format off
#define GPU_DOUBLE_CHECKS(kind)                                                    \
  GPU_DOUBLE_CHECK(kind, 1) GPU_DOUBLE_CHECK(kind, 2) GPU_DOUBLE_CHECK(kind, 4)    \
  GPU_DOUBLE_CHECK(kind, 8) GPU_DOUBLE_CHECK(kind, 16)                             \
  static void kind(size_t, size_t) asm("__asan_" #kind "N_noabort");               \
  GPU_DOUBLE_UNCHECKED void kind(size_t address, size_t bytes) {                   \
    gpu_double_hooks.kind(address, bytes);                                       \
  }
// clang-format on
GPU_DOUBLE_CHECKS(load)
GPU_DOUBLE_CHECKS(store)

static void no_return() asm("__asan_handle_no_return");
GPU_DOUBLE_UNCHECKED void no_return() {}
static void misaligned() asm("__ubsan_handle_type_mismatch_v1");
GPU_DOUBLE_UNCHECKED void misaligned() { gpu_double_hooks.fault("misaligned access in a kernel"); }

}  // namespace gpu_double

template <class T, class U>
T atomicAdd(T* word, U value) {
  return gpu_double::update(word, [=](T seen) { return T(seen + value); });
}

template <class T, class U>
T atomicMin(T* word, U value) {
  return gpu_double::update(word, [=](T seen) { return T(value) < seen ? T(value) : seen; });
}

template <class T, class U>
T atomicMax(T* word, U value) {
  return gpu_double::update(word, [=](T seen) { return T(value) > seen ? T(value) : seen; });
}

template <class T, class U>
T atomicExch(T* word, U value) {
  return gpu_double::update(word, [=](T) { return T(value); });
}

template <class T, class U, class V>
T atomicCAS(T* word, U expected, V value) {
  return gpu_double::update(word, [=](T seen) { return seen == T(expected) ? T(value) : seen; });
}
