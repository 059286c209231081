// Adds terms to an exact sum (exact_sum.hpp) at nearly the speed of memory.
//
// Adding a large constant rounds a term to a multiple of that constant's last bit, and the bits of
// the result then count those multiples. So vectors cut a batch's terms into slices of 51 bits, and
// sum each slice as integers. Two slices take all the terms within 2^49 of the batch's largest.
#include <algorithm>
#include <array>
#include <cfenv>
#include <cstring>
#include <limits>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/codec/exact_sum.hpp"

namespace ms_exact {
namespace {

using ms::arithmetic::Vector;
using ms_codecs::Count;

constexpr int kBatch = 2048;                 // whose slices sum to less than 2^63
constexpr Count kBatchesPerCarry = 1 << 18;  // keeps the words from overflowing
constexpr int kSliceBits = 51;
constexpr int kMostSweeps = 4;  // after which adding the terms one by one is faster
constexpr int kLeastExponent = kSliceBits, kMostExponent = 2043;  // keep the constants normal

void add(Word* sum, const Addend& addend) {
  for (int digit = 0; digit < 3; ++digit) sum[addend.first + digit] += addend.digits[digit];
}

// Whether this thread rounds to nearest and keeps subnormal numbers, as slicing needs.
bool has_default_arithmetic() {
  const volatile double least = std::numeric_limits<double>::denorm_min();
  return std::fegetround() == FE_TONEAREST && bits_of(least + least) == 2;
}

template <std::size_t Bytes>
struct Slicer {
  using Values = Vector<double, Bytes>::Type;
  using Words = Vector<Bits, Bytes>::Type;
  using Halves = Vector<unsigned, Bytes>::Type;
  static constexpr int kLanes = Bytes / sizeof(double);

  // Keeps the largest magnitude, half by half. That gives the exponent, and whether all are zero.
  struct Largest {
    [[gnu::always_inline]] void note(const Values& values) {
      const auto magnitudes = reinterpret_cast<Halves>(reinterpret_cast<Words>(values) << 1);
      halves = halves > magnitudes ? halves : magnitudes;
    }

    [[gnu::always_inline]] Bits doubled() const {
      Bits most = 0;
      for (int lane = 0; lane < kLanes; ++lane) {
        most = std::max<Bits>(most, reinterpret_cast<Words>(halves)[lane]);
      }
      return most;
    }

    [[gnu::always_inline]] int exponent() const { return static_cast<int>(doubled() >> 53); }

    Halves halves{};
  };

  // Sums the part of each term that lies in one slice, below the given biased exponent's binade.
  struct Slice {
    [[gnu::always_inline]] explicit Slice(int exponent)
        : shift(exponent + 1), constant((static_cast<Bits>(exponent + 2) << 52) + kHiddenBit / 2) {}

    [[gnu::always_inline]] void take_from(Values& values) {
      const double large = Double{constant}.value;
      const Values rounded = values + large;
      counts += reinterpret_cast<Words>(rounded);
      values -= rounded - large;
    }

    [[gnu::always_inline]] void add_to(Word* sum, int terms) const {
      Bits total = -(constant * terms);
      for (int lane = 0; lane < kLanes; ++lane) total += counts[lane];
      const bool is_negative = total >= kSign;
      add(sum, shifted(is_negative ? -total : total, is_negative, shift));
    }

    int shift;
    Bits constant;
    Words counts{};
  };

  // Takes two slices from each term, and calls `use` with its index, the term and its rest.
  template <class Use>
  [[gnu::always_inline]] static std::array<Slice, 2> sweep(const double* terms, int count,
                                                           int exponent, Use use) {
    std::array slices{Slice(exponent), Slice(exponent - kSliceBits)};
    for (int at = 0; at < count; at += kLanes) {
      Values values;
      std::memcpy(&values, terms + at, Bytes);
      Values rests = values;
      for (Slice& slice : slices) slice.take_from(rests);
      use(at, values, rests);
    }
    return slices;
  }

  // One pass is enough if the terms lie in the two slices below `exponent`. If not, it adds
  // nothing.
  [[gnu::always_inline]] static bool add_if_below(Word* sum, const double* terms, int count,
                                                  int exponent) {
    Largest largest;
    Words any_rest{};
    const auto slices = sweep(terms, count, exponent, [&](int, auto& values, auto& rests) {
      largest.note(values);
      any_rest |= reinterpret_cast<Words>(rests);
    });
    Largest left;
    left.note(reinterpret_cast<Values>(any_rest));
    if (left.doubled() != 0 || largest.exponent() > exponent) return false;
    for (const Slice& slice : slices) slice.add_to(sum, count);
    return true;
  }

  // Returns an exponent for the next batch to try, or 0. `rests` may be `terms`.
  [[gnu::always_inline]] static int add_any(Word* sum, const double* terms, int count,
                                            double* rests) {
    Largest largest;
    for (int at = 0; at < count; at += kLanes) {
      Values values;
      std::memcpy(&values, terms + at, Bytes);
      largest.note(values);
    }
    for (int sweeps = 0; largest.doubled() != 0; ++sweeps, terms = rests) {
      const int exponent = std::exchange(largest, {}).exponent();
      if (sweeps == kMostSweeps || exponent < kLeastExponent || exponent > kMostExponent) {
        for (int at = 0; at < count; ++at) add(sum, addend_of(terms[at]));
        break;
      }
      const auto slices = sweep(terms, count, exponent, [&](int at, auto&, auto& values) {
        largest.note(values);
        std::memcpy(rests + at, &values, Bytes);
      });
      for (const Slice& slice : slices) slice.add_to(sum, count);
      if (sweeps == 0 && largest.doubled() == 0) return std::min(exponent + 8, kMostExponent);
    }
    return 0;
  }

  [[gnu::always_inline]] static void run(const ms_coding& step, Count first, Count last) {
    auto* sum = static_cast<Word*>(step.workspace);
    alignas(64) std::array<double, kBatch> rests;
    const bool can_slice = has_default_arithmetic();
    int guess = 0;
    for (Count batches = 1; can_slice && last - first >= kLanes; ++batches) {
      const auto count = static_cast<int>(std::min<Count>(kBatch, (last - first) & -kLanes));
      const double* terms = rests.data();
      if (step.input_type == MS_REAL_FLOAT64) {
        terms = static_cast<const double*>(step.input) + first;
      } else if (step.input_type == MS_REAL_FLOAT32) {
        std::copy_n(static_cast<const float*>(step.input) + first, count, rests.data());
      } else {
        for (int at = 0; at < count; ++at) rests[at] = term_at(step, first + at);
      }
      if (guess == 0 || !add_if_below(sum, terms, count, guess)) {
        guess = add_any(sum, terms, count, rests.data());
      }
      first += count;
      if (batches % kBatchesPerCarry == 0) carry(sum, sum, 1);
    }
    for (Count added = 1; first < last; ++first, ++added) {
      add(sum, addend_of(term_at(step, first)));
      if (added % (kBatch * kBatchesPerCarry) == 0) carry(sum, sum, 1);
    }
  }
};

#ifdef __x86_64__

[[gnu::target("avx512f")]] void add_with_avx512(const ms_coding& step, Count first, Count last) {
  Slicer<64>::run(step, first, last);
}

[[gnu::target("avx2")]] void add_with_avx2(const ms_coding& step, Count first, Count last) {
  Slicer<32>::run(step, first, last);
}

#endif

}  // namespace

void add_terms(const ms_coding& step, Count first, Count last) {
#ifdef __x86_64__
  // VBMI2 marks the processors that keep their clock rate with wide vectors.
  if (__builtin_cpu_supports("avx512vbmi2")) return add_with_avx512(step, first, last);
  if (__builtin_cpu_supports("avx2")) return add_with_avx2(step, first, last);
#endif
  Slicer<16>::run(step, first, last);
}

}  // namespace ms_exact
