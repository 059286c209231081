// Pack, unpack and reduce: one block moves one chunk of a lane.
#ifndef MS_STREAM_GPU_COPY_CUH
#define MS_STREAM_GPU_COPY_CUH

#include "tables.hpp"

namespace ms_device {

struct alignas(16) Wide {
  u64 low, high;
};

template <class T>
struct Complex {
  T real, imaginary;
};

// Integers wrap, as NumPy's do, which only unsigned arithmetic promises.
template <class T>
struct Arithmetic {
  using Type = u64;
};
template <>
struct Arithmetic<float> {
  using Type = float;
};
template <>
struct Arithmetic<double> {
  using Type = double;
};

template <class T>
__device__ T combine(Op op, T mine, T theirs) {
  using Number = typename Arithmetic<T>::Type;
  if (op == kSum) return static_cast<T>(static_cast<Number>(mine) + static_cast<Number>(theirs));
  if (op == kProd) return static_cast<T>(static_cast<Number>(mine) * static_cast<Number>(theirs));
  if (mine != mine) return mine;  // a NaN on either side wins
  return (op == kMin ? mine < theirs : mine > theirs) ? mine : theirs;
}

template <class T>
__device__ Complex<T> combine(Op op, Complex<T> a, Complex<T> b) {
  if (op == kSum) return {a.real + b.real, a.imaginary + b.imaginary};
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

// Bytes [begin, end) of a move, in C index order.
struct Part {
  const Move* move;
  char* to;
  const char* from;
  u64 begin, end;
};

// Index is 32 bits where that is enough, as a GPU divides 64-bit numbers slowly.
template <class Index>
__device__ void locate(const Move& move, u64 at, i64& to, i64& from) {
  auto rest = static_cast<Index>(static_cast<Index>(at) / static_cast<Index>(move.run));
  to = from = static_cast<i64>(at - rest * move.run);
  for (u32 number = 0; number < move.axis_count; ++number) {
    const Axis& axis = move.axes[number];
    const auto count = static_cast<Index>(axis.count);
    const auto index = static_cast<i64>(rest % count);
    rest /= count;
    to += index * axis.to_stride;
    from += index * axis.from_stride;
  }
  if (move.rows != nullptr) {
    to += move.rows[rest].to;
    from += move.rows[rest].from;
  }
}

template <class T, bool Reduces>
__device__ void sweep(const Part& part) {
  const Move& move = *part.move;
  const bool is_strided = move.axis_count > 0 || move.rows != nullptr;
  const u64 step = blockDim.x * sizeof(T);
  u64 at = part.begin + threadIdx.x * sizeof(T);
  if constexpr (!Reduces) {
    // Four loads in flight, before the first store.
    for (; !is_strided && at + 3 * step < part.end; at += 4 * step) {
      T values[4];
      for (u32 i = 0; i < 4; ++i)
        values[i] = *reinterpret_cast<const T*>(part.from + at + i * step);
      for (u32 i = 0; i < 4; ++i) *reinterpret_cast<T*>(part.to + at + i * step) = values[i];
    }
  }
  for (; at < part.end; at += step) {
    i64 to = static_cast<i64>(at);
    i64 from = to;
    if (is_strided && move.bytes >> 32 == 0) locate<u32>(move, at, to, from);
    if (is_strided && move.bytes >> 32 != 0) locate<u64>(move, at, to, from);
    T& target = *reinterpret_cast<T*>(part.to + to);
    const T source = *reinterpret_cast<const T*>(part.from + from);
    if constexpr (Reduces) {
      target = combine(move.op, target, source);
    } else {
      target = source;
    }
  }
}

__device__ inline void copy_part(const Part& part) {
  switch (part.move->unit) {
    case 16:
      return sweep<Wide, false>(part);
    case 8:
      return sweep<u64, false>(part);
    case 4:
      return sweep<u32, false>(part);
    case 2:
      return sweep<unsigned short, false>(part);
    default:
      return sweep<unsigned char, false>(part);
  }
}

__device__ inline void reduce_part(const Part& part) {
  switch (part.move->element) {
    case kI8:
      return sweep<signed char, true>(part);
    case kI16:
      return sweep<short, true>(part);
    case kI32:
      return sweep<int, true>(part);
    case kI64:
      return sweep<i64, true>(part);
    case kU8:
      return sweep<unsigned char, true>(part);
    case kU16:
      return sweep<unsigned short, true>(part);
    case kU32:
      return sweep<u32, true>(part);
    case kU64:
      return sweep<u64, true>(part);
    case kF32:
      return sweep<float, true>(part);
    case kF64:
      return sweep<double, true>(part);
    case kC64:
      return sweep<Complex<float>, true>(part);
    case kC128:
      return sweep<Complex<double>, true>(part);
  }
}

__device__ inline u64 lesser(u64 a, u64 b) { return a < b ? a : b; }

// `chunk` counts across pieces and starts.
__device__ inline void run_chunk(const Lane& lane, u64 chunk) {
  const u64 count = chunk / lane.chunks;
  const u64 piece = count % lane.pieces;
  const u64 piece_begin = lane.is_ordered ? lane.moves[piece].offset : piece * lane.piece_bytes;
  const u64 piece_end =
      piece_begin + (lane.is_ordered ? lane.moves[piece].bytes : lane.piece_bytes);
  const u64 begin = piece_begin + chunk % lane.chunks * lane.chunk_bytes;
  const u64 end = lesser(lesser(begin + lane.chunk_bytes, piece_end), lane.bytes);
  const auto to_slot = static_cast<i64>(count % lane.slots * lane.slot_stride - piece_begin);

  for (u32 number = 0; number < lane.move_count; ++number) {
    const Move& move = lane.moves[number];
    if (move.offset >= end) break;
    if (move.offset + move.bytes <= begin) continue;
    const Part part{&move, move.to + (lane.stages_target ? to_slot : 0),
                    move.from + (lane.stages_source ? to_slot : 0),
                    begin - lesser(begin, move.offset), lesser(end - move.offset, move.bytes)};
    if (move.op == kCopy) {
      copy_part(part);
    } else {
      reduce_part(part);
    }
  }
}

}  // namespace ms_device

#endif
