// base/fold.hpp, by one block. A thread takes the elements of one vector at a time.
#ifndef MS_STREAM_GPU_FOLD_CUH
#define MS_STREAM_GPU_FOLD_CUH

#include "arithmetic.cuh"

namespace ms_device {

// Only 16-bit floats use the second vector, once they are widened.
struct Values {
  Vector first, second;
};

MS_INLINE Values load_values(const char* from, u32 bytes) {
  constexpr u32 kOne = sizeof(Vector);
  if (bytes <= kOne) return {load_vector(from, bytes), {}};
  return {load_vector(from, kOne), load_vector(from + kOne, bytes - kOne)};
}

MS_INLINE void store_values(char* to, u32 bytes, const Values& values) {
  constexpr u32 kOne = sizeof(Vector);
  store_vector(to, bytes < kOne ? bytes : kOne, values.first);
  if (bytes > kOne) store_vector(to + kOne, bytes - kOne, values.second);
}

class Fold {
 public:
  MS_INLINE Fold(const Move& move, char* to, const char* from)
      : to_(to),
        with_(move.with),
        from_(from),
        term_bytes_(move.bytes),
        op_(move.op),
        element_(move.element),
        operands_(move.terms + (move.with != nullptr ? 1 : 0)),
        divisor_(move.divisor),
        per_vector_(sizeof(Vector) / move.element_size),
        target_size_(move.target_size),
        with_size_(move.with_size),
        source_size_(move.source_size) {}

  // Of the source's bytes [begin, end).
  MS_INLINE void run(u64 begin, u64 end) const {
    const u64 last = end / source_size_;
    MS_ROLLED
    for (u64 first = begin / source_size_ + threadIdx.x * per_vector_; first < last;
         first += blockDim.x * per_vector_) {
      const auto count = static_cast<u32>(lesser(per_vector_, last - first));
      store_values(to_ + first * target_size_, count * target_size_, finish(reduce(first, count)));
    }
  }

 private:
  static constexpr u32 kOperandsAtOnce = 4;

  [[nodiscard]] MS_INLINE bool is_half() const { return element_ == kF16 || element_ == kB16; }
  [[nodiscard]] MS_INLINE u32 size_of(u32 operand) const {
    return operand == 0 && with_ != nullptr ? with_size_ : source_size_;
  }
  [[nodiscard]] MS_INLINE const char* array_of(u32 operand) const {
    if (with_ == nullptr) return from_ + operand * term_bytes_;
    return operand == 0 ? with_ : from_ + (operand - 1) * term_bytes_;
  }

  [[nodiscard]] MS_INLINE Values reduce(u64 first, u32 count) const {
    Values total{};
    Values loaded[kOperandsAtOnce]{};
    MS_ROLLED
    for (u32 operand = 0; operand < operands_; ++operand) {
      if (operand % kOperandsAtOnce == 0) {
        MS_UNROLLED
        for (u32 i = 0; i < kOperandsAtOnce; ++i) {
          if (operand + i >= operands_) continue;
          const u32 size = size_of(operand + i);
          loaded[i] = load_values(array_of(operand + i) + first * size, count * size);
        }
      }
      // They move up one place each time, as an index would put them in slow memory.
      Values next = loaded[0];
      MS_UNROLLED
      for (u32 i = 1; i < kOperandsAtOnce; ++i) loaded[i - 1] = loaded[i];
      if (is_half() && size_of(operand) == 2) {
        next = {widen(element_, next.first.low), widen(element_, next.first.high)};
      }
      total = operand == 0 ? next : combined(total, next);
    }
    return total;
  }

  [[nodiscard]] MS_INLINE Values combined(const Values& a, const Values& b) const {
    if (!is_half()) return {combine_vectors(op_, element_, a.first, b.first), {}};
    return {combine_each<float>(op_, a.first, b.first),
            combine_each<float>(op_, a.second, b.second)};
  }

  [[nodiscard]] MS_INLINE Values finish(Values total) const {
    if (divisor_ != 0) total.first = divide_vector(element_, total.first, divisor_);
    if (!is_half()) return total;
    if (divisor_ != 0) total.second = divide_vector(element_, total.second, divisor_);
    if (target_size_ != 2) return total;
    return {{narrow(element_, total.first), narrow(element_, total.second)}, {}};
  }

  // Copies, so that no store makes the compiler read them again.
  char* to_;
  const char* with_;
  const char* from_;
  u64 term_bytes_;
  Op op_;
  Element element_;
  u32 operands_;
  int divisor_;
  u32 per_vector_, target_size_, with_size_, source_size_;
};

}  // namespace ms_device

#endif
