// Compiles only if gpu/calls.hpp agrees with the vendor's headers.
#include <string_view>
#include <type_traits>

#include "gpu/calls.hpp"

#ifdef __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#define VENDORS(cuda, hip) hip
#else
// Drivers keep every version of a call, but the header shows the older ones only like this.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <nvrtc.h>
#define VENDORS(cuda, hip) cuda
#endif

namespace ms::gpu {

template <class T>
constexpr bool kIsWhole = std::is_integral_v<T> || std::is_enum_v<T>;

template <class Ours, class Theirs>
constexpr bool is_compatible() {
  if constexpr (std::is_void_v<Ours> || std::is_void_v<Theirs>) {
    return std::is_void_v<Ours> && std::is_void_v<Theirs>;
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using Target = std::remove_pointer_t<Ours>;
    if constexpr (std::is_void_v<Target>)
      return true;
    else
      return is_compatible<Target, std::remove_pointer_t<Theirs>>();
  } else if constexpr (std::is_pointer_v<Ours>) {
    return std::is_same_v<Theirs, unsigned long long>;  // CUDA's device pointer
  } else {
    return sizeof(Ours) == sizeof(Theirs) && kIsWhole<Ours> == kIsWhole<Theirs> &&
           std::is_class_v<Ours> == std::is_class_v<Theirs>;
  }
}

template <class Signature>
struct Declared;

template <class Result, class... Ours>
struct Declared<Result(Ours...)> {
  template <class TheirResult, class... Theirs>
  static auto agrees(TheirResult (*)(Theirs...))
      -> std::bool_constant<is_compatible<Result, TheirResult>() &&
                            (is_compatible<Ours, Theirs>() && ...)>;
};

#define EXPANDED_TEXT(symbol) TEXT(symbol)
#define TEXT(symbol) #symbol
#define CHECK(text, symbol, result, parameters)                                               \
  static_assert(std::string_view(text) == EXPANDED_TEXT(symbol), "the header renames " text); \
  static_assert(decltype(Declared<result parameters>::agrees(symbol))::value, text);
#define CHECK_COMMON(name, cuda, hip, parameters) \
  CHECK(VENDORS(#cuda, #hip), VENDORS(cuda, hip), int, parameters)
#define CHECK_OWN(symbol, result, parameters) CHECK(#symbol, symbol, result, parameters)
#define CHECK_OWN_CONSTANT(name, value, theirs) \
  static_assert(name == static_cast<int>(theirs), #name);
#define CHECK_CONSTANT(name, value, cuda, hip) CHECK_OWN_CONSTANT(name, value, VENDORS(cuda, hip))

MS_GPU_CALLS(CHECK_COMMON)
MS_RTC_CALLS(CHECK_COMMON)
MS_GPU_CONSTANTS(CHECK_CONSTANT)
#if !defined(__HIP_PLATFORM_AMD__) || HIP_VERSION >= 50300000
MS_FOREIGN_CAPTURE_CALLS(CHECK_COMMON)
MS_USER_OBJECT_CONSTANTS(CHECK_CONSTANT)
#endif
#ifdef __HIP_PLATFORM_AMD__
#if HIP_VERSION >= 50700000
MS_NEWER_HIP_CONSTANTS(CHECK_OWN_CONSTANT)
#endif
MS_HIP_CALLS(CHECK_OWN)
MS_HIP_CONSTANTS(CHECK_OWN_CONSTANT)
#else
MS_CUDA_CALLS(CHECK_OWN)
MS_WHILE_CALLS(CHECK_OWN)
MS_CUDA_CONSTANTS(CHECK_OWN_CONSTANT)

#define CHECK_FIELD(ours, theirs) \
  static_assert(offsetof(NodeParameters, ours) == offsetof(CUgraphNodeParams, theirs));
CHECK_FIELD(kernel.function, kernel.func)
CHECK_FIELD(kernel.blocks, kernel.gridDimX)
CHECK_FIELD(kernel.threads, kernel.blockDimX)
CHECK_FIELD(kernel.shared_bytes, kernel.sharedMemBytes)
CHECK_FIELD(kernel.arguments, kernel.kernelParams)
CHECK_FIELD(child, graph.graph)
CHECK_FIELD(conditional.handle, conditional.handle)
CHECK_FIELD(conditional.type, conditional.type)
CHECK_FIELD(conditional.bodies, conditional.size)
CHECK_FIELD(conditional.body, conditional.phGraph_out)
CHECK_FIELD(conditional.context, conditional.ctx)
#endif

static_assert(!is_compatible<int, long>() && !is_compatible<int*, long*>() &&
              !is_compatible<int, float>() && !is_compatible<void*, int>());

}  // namespace ms::gpu
