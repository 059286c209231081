// Runs a fold (base/fold.hpp) in one block. Each thread takes one vector of elements at a time.
#ifndef MS_STREAM_GPU_FOLD_CUH
#define MS_STREAM_GPU_FOLD_CUH

#include "elementwise.cuh"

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
      : move_(move),
        to_(to),
        with_(move.with),
        from_(from),
        term_bytes_(move.bytes),
        op_(move.op),
        element_(move.element),
        operands_(move.terms + (move.with != nullptr ? 1 : 0)),
        divisor_(move.divisor),
        per_vector_(sizeof(Vector) / move.element_size),
        has_headroom_(move.headroom != 0),
        target_size_(ms_device::size_of(move, move.is_target_wide)),
        with_size_(ms_device::size_of(move, move.is_with_wide)),
        source_size_(ms_device::size_of(move, move.is_source_wide)) {}

  // Folds the source's bytes [begin, end).
  MS_INLINE void run(u64 begin, u64 end) const {
    const u64 last = end / source_size_;
    if (move_.is_extended || (move_.wide_size != move_.element_size && !is_half())) {
      MS_ROLLED
      for (u64 index = begin / source_size_ + threadIdx.x; index < last; index += blockDim.x) {
        if (move_.is_extended) {
          multiply_extended(move_, to_, from_, index);
        } else {
          average_integers(move_, to_, from_, index);
        }
      }
      return;
    }
    MS_ROLLED
    for (u64 first = begin / source_size_ + threadIdx.x * per_vector_; first < last;
         first += blockDim.x * per_vector_) {
      const auto count = static_cast<u32>(lesser(per_vector_, last - first));
      Values total = reduce(first, count);
      if (finish(total)) {
        store_values(to_ + first * target_size_, count * target_size_, total);
        continue;
      }
      MS_ROLLED
      for (u32 i = 0; i < count; ++i) add_with_headroom(move_, to_, from_, first + i);
    }
  }

 private:
  static constexpr u32 kOperandsAtOnce = 4;

  [[nodiscard]] MS_INLINE bool is_half() const { return ms_device::is_half(element_); }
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
      // The array is shifted, because a variable index would move it from registers to memory.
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

  // Returns false if a sum of floats is not finite.
  [[nodiscard]] MS_INLINE bool finish(Values& total) const {
    if (has_headroom_) {
      const bool are_finite = is_double(element_) ? divide_each<double>(total.first, divisor_)
                                                  : divide_each<float>(total.first, divisor_);
      if (!are_finite || (is_half() && !divide_each<float>(total.second, divisor_))) return false;
    } else if (operands_ == 1 && (op_ == kLand || op_ == kLor || op_ == kLxor)) {
      total.first = combine_vectors(kLor, element_, total.first, total.first);
    }
    if (is_half() && target_size_ == 2) {
      total = {{narrow(element_, total.first), narrow(element_, total.second)}, {}};
    }
    return true;
  }

  const Move& move_;
  // These are copied from the move, so that the compiler need not reload them after each store.
  char* to_;
  const char* with_;
  const char* from_;
  u64 term_bytes_;
  Op op_;
  Element element_;
  u32 operands_;
  u32 divisor_, per_vector_;
  bool has_headroom_;
  u32 target_size_, with_size_, source_size_;
};

}  // namespace ms_device

#endif
