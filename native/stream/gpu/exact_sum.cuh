// One block's part of an exact sum (base/codec/exact_sum.hpp). Integers add in any order, so
// threads and blocks need none.
#ifndef MS_STREAM_GPU_EXACT_SUM_CUH
#define MS_STREAM_GPU_EXACT_SUM_CUH

#include "team.cuh"
// The team defines how the shared code is compiled.
#include "exact_sum.hpp"

namespace ms_device {

// A few digits in a thread's registers. Neighbouring terms are mostly of like size, so the thread
// seldom has to add to the block's sum.
class Window {
 public:
  MS_INLINE explicit Window(u64* sum) : sum_(sum) {}

  MS_INLINE void add(const ms_exact::Addend& addend) {
    if (addend.first < first_ || addend.first + 3 > first_ + kWidth) {
      flush();
      first_ = addend.first > 0 ? addend.first - 1 : 0;
    }
    MS_UNROLLED
    for (int digit = 0; digit < kWidth; ++digit) {
      const int theirs = first_ + digit - addend.first;
      MS_UNROLLED
      for (int each = 0; each < 3; ++each)
        digits_[digit] += theirs == each ? addend.digits[each] : 0;
    }
  }

  MS_INLINE void flush() {
    MS_UNROLLED
    for (int digit = 0; digit < kWidth; ++digit) {
      if (digits_[digit] != 0) atomicAdd(&sum_[first_ + digit], static_cast<u64>(digits_[digit]));
      digits_[digit] = 0;
    }
  }

 private:
  static constexpr int kWidth = 5;

  u64* sum_;
  int first_ = 0;
  i64 digits_[kWidth]{};
};

// Runs tiles [first, last). `own` is shared memory for the block's sum.
__device__ inline void run_exact_sum(const ms_coding& step, u64 first, u64 last, u64* own) {
  if (step.pass != MS_SUM_ADD) {
    if (threadIdx.x == 0 && first < last) ms_exact::finish(step);
    return;
  }
  Team::each(ms_exact::kWords, [&](int word) { own[word] = 0; });
  Window window(own);
  const u64 end = lesser(last * ms_codecs::kTile, step.count);
  MS_ROLLED
  for (u64 index = first * ms_codecs::kTile + threadIdx.x; index < end; index += blockDim.x) {
    const double term = ms_exact::term_at(step, index);
    if (term != 0) window.add(ms_exact::addend_of(term));
  }
  window.flush();
  __syncthreads();
  // Each word's upper half goes to the next digit, so that any number of chunks fit.
  auto* sum = static_cast<u64*>(step.workspace);
  Team::each(ms_exact::kWords, [&](int word) {
    if (own[word] == 0) return;
    const bool carries = word + 1 < ms_exact::kDigits;
    atomicAdd(&sum[word], carries ? own[word] & ms_exact::kDigitMask : own[word]);
    if (carries) atomicAdd(&sum[word + 1], static_cast<u64>(static_cast<i64>(own[word]) >> 32));
  });
}

}  // namespace ms_device

#endif
