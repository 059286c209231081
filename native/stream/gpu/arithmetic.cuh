// base/arithmetic.hpp and base/fold.hpp, for one element.
#ifndef MS_STREAM_GPU_ARITHMETIC_CUH
#define MS_STREAM_GPU_ARITHMETIC_CUH

#define MS_PORTABLE __device__ inline
#include "halves.hpp"
#include "tables.hpp"

namespace ms_device {

template <class T>
struct Complex {
  T real, imaginary;
};

// Integers wrap, as NumPy's do, which only unsigned arithmetic promises.
template <class T>
__device__ T combine(Op op, T a, T b) {
  if (op == kSum) return static_cast<T>(static_cast<u64>(a) + static_cast<u64>(b));
  if (op == kProd) return static_cast<T>(static_cast<u64>(a) * static_cast<u64>(b));
  return (op == kMin ? a < b : a > b) ? a : b;
}

template <class T>
__device__ T settle_nan(T value) {
  return value == value ? value : static_cast<T>(ms_halves::value_of(0x7FC00000));
}

// The two choices differ only for a NaN or for zeros, and their union is then a NaN or minus zero.
template <class Bits, class T>
__device__ T take_lesser(T a, T b) {
  union {
    T value;
    Bits bits;
  } one{a < b ? a : b}, other{b < a ? b : a};
  one.bits |= other.bits;
  return one.value;
}

template <class Bits, class T>
__device__ T combine_reals(Op op, T a, T b) {
  if (op == kMin) return take_lesser<Bits>(a, b);
  if (op == kMax) return -take_lesser<Bits>(-a, -b);
  return settle_nan(op == kSum ? a + b : a * b);
}

__device__ inline float combine(Op op, float a, float b) { return combine_reals<u32>(op, a, b); }
__device__ inline double combine(Op op, double a, double b) { return combine_reals<u64>(op, a, b); }

// Commutative only because the kernel is compiled without fused multiply-adds.
template <class T>
__device__ Complex<T> combine(Op op, Complex<T> a, Complex<T> b) {
  if (op == kSum) return {settle_nan(a.real + b.real), settle_nan(a.imaginary + b.imaginary)};
  return {settle_nan(a.real * b.real - a.imaginary * b.imaginary),
          settle_nan(a.real * b.imaginary + a.imaginary * b.real)};
}

template <class T>
__device__ T divide(T value, int divisor) {
  return static_cast<T>(value / divisor);
}

template <class T>
__device__ Complex<T> divide(Complex<T> value, int divisor) {
  return {value.real / divisor, value.imaginary / divisor};
}

template <class T>
__device__ void read(T& value, const char* array, u64 index, u32, Element) {
  value = reinterpret_cast<const T*>(array)[index];
}

template <class T>
__device__ void write(T value, char* array, u64 index, u32, Element) {
  reinterpret_cast<T*>(array)[index] = value;
}

// A float may be stored in `size` two.
__device__ inline void read(float& value, const char* array, u64 index, u32 size, Element element) {
  if (size == sizeof(float)) return read<float>(value, array, index, size, element);
  const auto half = reinterpret_cast<const ms_halves::Half*>(array)[index];
  value = element == kF16 ? ms_halves::from_float16(half) : ms_halves::from_bfloat16(half);
}

__device__ inline void write(float value, char* array, u64 index, u32 size, Element element) {
  if (size == sizeof(float)) return write<float>(value, array, index, size, element);
  reinterpret_cast<ms_halves::Half*>(array)[index] =
      element == kF16 ? ms_halves::to_float16(value) : ms_halves::to_bfloat16(value);
}

}  // namespace ms_device

#endif
