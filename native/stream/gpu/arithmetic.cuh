// The reduction operators of base/arithmetic.hpp, applied on the device to a 16-byte vector.
#ifndef MS_STREAM_GPU_ARITHMETIC_CUH
#define MS_STREAM_GPU_ARITHMETIC_CUH

#define MS_PORTABLE __device__ inline
#include "halves.hpp"
#include "located.hpp"
#include "partials.hpp"
#include "vectors.cuh"

namespace ms_device {

template <class T>
struct Complex {
  T real, imaginary;
};

// Integers must wrap as NumPy's do, and C++ guarantees that only for unsigned arithmetic.
template <class T>
__device__ T combine(Op op, T a, T b) {
  if (op == kSum) return static_cast<T>(static_cast<u64>(a) + static_cast<u64>(b));
  if (op == kProd) return static_cast<T>(static_cast<u64>(a) * static_cast<u64>(b));
  if (op == kMin || op == kMax) return (op == kMin ? a < b : a > b) ? a : b;
  if (op == kLand || op == kLor || op == kLxor) {
    a = a != 0;
    b = b != 0;
  }
  if (op == kLand || op == kBand) return a & b;
  return op == kLor || op == kBor ? a | b : a ^ b;
}

template <class T>
__device__ T settle_nan(T value) {
  return value == value ? value : static_cast<T>(ms_halves::value_of(0x7FC00000));
}

// The two comparisons disagree only for NaN or for zeros. ORing their bits then gives NaN or -0.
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

// The product is commutative only because the kernel is compiled without fused multiply-adds.
template <class T>
__device__ Complex<T> combine(Op op, Complex<T> a, Complex<T> b) {
  if (op == kSum) return {settle_nan(a.real + b.real), settle_nan(a.imaginary + b.imaginary)};
  return {settle_nan(a.real * b.real - a.imaginary * b.imaginary),
          settle_nan(a.real * b.imaginary + a.imaginary * b.real)};
}

using ms_located::Located;

template <class T>
__device__ Located<T> combine(Op op, Located<T> a, Located<T> b) {
  return ms_located::better(op == kMin, a, b);
}

template <class T>
using Same = T;  // lets a type of two words be constructed

// Calls `visit` with a value of the type that the element's arithmetic is done in.
template <class Visit>
MS_INLINE Vector with_type_of(Element element, Visit visit) {
#define MS_VISIT(name, spelling, size, Computed) \
  case name:                                     \
    return visit(Same<Computed>{});
  switch (element) { MS_ELEMENTS(MS_VISIT) }
#undef MS_VISIT
  return {};
}

template <class T>
MS_INLINE Vector combine_each(Op op, Vector left, Vector right) {
  Elements<T> a{left};
  const Elements<T> b{right};
  MS_UNROLLED
  for (u32 i = 0; i < a.kCount; ++i) a.at[i] = combine(op, a.at[i], b.at[i]);
  return a.vector;
}

MS_OUT_OF_LINE Vector combine_vectors(Op op, Element element, Vector left, Vector right) {
  return with_type_of(element,
                      [&](auto type) { return combine_each<decltype(type)>(op, left, right); });
}

// Divides each element, unless `divisor` is 0. Returns whether all the elements were finite.
template <class T>
MS_INLINE bool divide_each(Vector& vector, u32 divisor) {
  Elements<T> values{vector};
  bool are_finite = true;
  MS_UNROLLED
  for (u32 i = 0; i < values.kCount; ++i) {
    are_finite &= ms_partials::Headroom<T>::is_finite(values.at[i]);
    if (divisor != 0) values.at[i] /= static_cast<T>(divisor);
  }
  vector = values.vector;
  return are_finite;
}

// widen() converts four 16-bit floats to float32, and narrow() converts them back.
MS_INLINE Vector widen(Element element, u64 halves) {
  Elements<float> singles{};
  MS_UNROLLED
  for (u32 i = 0; i < singles.kCount; ++i) {
    const auto half = static_cast<ms_halves::Half>(halves >> 16 * i);
    singles.at[i] =
        element == kFloat16 ? ms_halves::from_float16(half) : ms_halves::from_bfloat16(half);
  }
  return singles.vector;
}

MS_INLINE u64 narrow(Element element, Vector vector) {
  const Elements<float> singles{vector};
  u64 halves = 0;
  MS_UNROLLED
  for (u32 i = 0; i < singles.kCount; ++i) {
    const float value = singles.at[i];
    const u64 half =
        element == kFloat16 ? ms_halves::to_float16(value) : ms_halves::to_bfloat16(value);
    halves |= half << 16 * i;
  }
  return halves;
}

}  // namespace ms_device

#endif
