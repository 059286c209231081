// Packs, unpacks and reduces strided arrays. One block runs one part of a move.
#ifndef MS_STREAM_GPU_COPY_CUH
#define MS_STREAM_GPU_COPY_CUH

#include "coding.cuh"
#include "fold.cuh"

namespace ms_device {

// Bytes [begin, end) of a move, in C order. The addresses may be shifted to a staging slot.
struct Part {
  char* to;
  const char* from;
  u64 begin, end;
};

// Divides `rest` by `count` in place, and returns the remainder: the index on the innermost axis.
MS_INLINE u64 split_off(u64& rest, u64 count, u64 reciprocal) {
  u64 outer = __umul64hi(rest, reciprocal);  // the quotient, or one less
  u64 index = rest - outer * count;
  if (index >= count) {
    index -= count;
    ++outer;
  }
  rest = outer;
  return index;
}

// The byte offsets of a thread's next units, from `first` on. A unit past the end repeats `first`.
template <u32 Count>
struct Offsets {
  MS_INLINE Offsets(const Move& move, u64 first, u64 last) {
    u64 rest[Count];
    MS_UNROLLED
    for (u32 i = 0; i < Count; ++i) {
      rest[i] = first + i * blockDim.x < last ? first + i * blockDim.x : first;
    }
    MS_ROLLED
    for (u32 number = 0; number < move.axis_count; ++number) {
      const Axis axis = move.axes[number];
      const bool is_outermost = number + 1 == move.axis_count && move.rows == nullptr;
      MS_UNROLLED
      for (u32 i = 0; i < Count; ++i) {
        const auto index = static_cast<i64>(
            is_outermost ? rest[i] : split_off(rest[i], axis.count, axis.reciprocal));
        to[i] += index * axis.to_stride;
        from[i] += index * axis.from_stride;
      }
    }
    if (move.rows == nullptr) return;
    MS_UNROLLED
    for (u32 i = 0; i < Count; ++i) {
      to[i] += move.rows[rest[i]].to;
      from[i] += move.rows[rest[i]].from;
    }
  }

  i64 to[Count]{}, from[Count]{};
};

template <class T>
MS_INLINE void copy_units(const Move& move, const Part& part) {
  constexpr u32 kAtOnce = 4;  // loads in flight, before the first store
  const u64 last = part.end / sizeof(T);
  MS_ROLLED
  for (u64 first = part.begin / sizeof(T) + threadIdx.x; first < last;
       first += kAtOnce * blockDim.x) {
    const Offsets<kAtOnce> offsets(move, first, last);
    T values[kAtOnce];
    MS_UNROLLED
    for (u32 i = 0; i < kAtOnce; ++i) {
      values[i] = *reinterpret_cast<const T*>(part.from + offsets.from[i]);
    }
    MS_UNROLLED
    for (u32 i = 0; i < kAtOnce; ++i) {
      if (first + i * blockDim.x < last) *reinterpret_cast<T*>(part.to + offsets.to[i]) = values[i];
    }
  }
}

MS_INLINE void copy_part(const Move& move, const Part& part) {
  switch (move.unit) {
    case 16:
      return copy_units<Vector>(move, part);
    case 8:
      return copy_units<u64>(move, part);
    case 4:
      return copy_units<u32>(move, part);
    case 2:
      return copy_units<unsigned short>(move, part);
    default:
      return copy_units<unsigned char>(move, part);
  }
}

MS_INLINE void reduce_part(const Move& move, const Part& part) {
  const u32 unit = move.unit;
  const u64 last = part.end / unit;
  MS_ROLLED
  for (u64 first = part.begin / unit + threadIdx.x; first < last; first += blockDim.x) {
    const Offsets<1> offsets(move, first, last);
    char* target = part.to + offsets.to[0];
    const Vector before = load_vector(target, unit);
    const Vector more = load_vector(part.from + offsets.from[0], unit);
    store_vector(target, unit, combine_vectors(move.op, move.element, before, more));
  }
}

// All threads of the block call this. It is most of the kernel's code, so it is not inlined.
MS_OUT_OF_LINE void run_part(const Move& move, const Part part) {
  if (move.coding != nullptr) {
    run_coding(*move.coding, part.begin, part.end);
  } else if (move.is_fold) {
    Fold(move, part.to, part.from).run(part.begin, part.end);
  } else if (move.op == kCopy) {
    copy_part(move, part);
  } else {
    reduce_part(move, part);
  }
}

}  // namespace ms_device

#endif
