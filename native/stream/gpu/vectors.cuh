// Loads and stores vectors of 16 bytes, which is the most that a thread moves in one access.
#ifndef MS_STREAM_GPU_VECTORS_CUH
#define MS_STREAM_GPU_VECTORS_CUH

#include "atomics.cuh"

namespace ms_device {

struct alignas(16) Vector {
  u64 low, high;
};

template <class T>
union Elements {
  static constexpr u32 kCount = sizeof(Vector) / sizeof(T);

  Vector vector;
  T at[kCount];
};

MS_INLINE bool is_multiple(const void* address, u32 bytes, u32 unit) {
  return (reinterpret_cast<u64>(address) | bytes) % unit == 0;
}

MS_OUT_OF_LINE Vector load_bytes(const char* from, u32 bytes) {
  Vector vector{};
  MS_ROLLED
  for (u32 at = 0; at < bytes; ++at) {
    const u64 shifted = u64{static_cast<unsigned char>(from[at])} << at % 8 * 8;
    vector.low |= at < 8 ? shifted : 0;
    vector.high |= at < 8 ? 0 : shifted;
  }
  return vector;
}

MS_OUT_OF_LINE void store_bytes(char* to, u32 bytes, Vector vector) {
  MS_ROLLED
  for (u32 at = 0; at < bytes; ++at) {
    to[at] = static_cast<char>((at < 8 ? vector.low : vector.high) >> at % 8 * 8);
  }
}

// Loads 1 to 16 bytes, with the widest accesses that their alignment allows. The rest is zero.
MS_INLINE Vector load_vector(const char* from, u32 bytes) {
  if (is_multiple(from, bytes, sizeof(Vector))) return *reinterpret_cast<const Vector*>(from);
  if (!is_multiple(from, bytes, sizeof(u32))) return load_bytes(from, bytes);
  Elements<u32> words{};
  MS_UNROLLED
  for (u32 i = 0; i < words.kCount; ++i) {
    if (i * sizeof(u32) < bytes) words.at[i] = reinterpret_cast<const u32*>(from)[i];
  }
  return words.vector;
}

MS_INLINE void store_vector(char* to, u32 bytes, Vector vector) {
  if (is_multiple(to, bytes, sizeof(Vector))) return void(*reinterpret_cast<Vector*>(to) = vector);
  if (!is_multiple(to, bytes, sizeof(u32))) return store_bytes(to, bytes, vector);
  const Elements<u32> words{vector};
  MS_UNROLLED
  for (u32 i = 0; i < words.kCount; ++i) {
    if (i * sizeof(u32) < bytes) reinterpret_cast<u32*>(to)[i] = words.at[i];
  }
}

}  // namespace ms_device

#endif
