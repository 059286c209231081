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

#include "base/arithmetic.hpp"
#include "base/codec/exact_sum.hpp"

namespace ms_exact {
namespace {

using ms::arithmetic::Vector;
using ms_codecs::Count;

constexpr int kBatch = 512;
constexpr Count kBatchesPerCarry = 1 << 20;  // keeps the words from overflowing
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

  // `count` is a multiple of kLanes. `rests` has room for as many, and may be `terms`.
  [[gnu::always_inline]] static void add_batch(Word* sum, const double* terms, int count,
                                               double* rests) {
    Largest largest;
    Values values;
    for (int at = 0; at < count; at += kLanes) {
      std::memcpy(&values, terms + at, Bytes);
      largest.note(values);
    }
    for (int sweep = 0; sweep < kMostSweeps; ++sweep, terms = rests) {
      const Bits doubled = largest.doubled();
      const auto exponent = static_cast<int>(doubled >> 53);
      if (doubled == 0) return;
      if (exponent < kLeastExponent || exponent > kMostExponent) break;
      Slice high(exponent);
      Slice low(exponent - kSliceBits);
      largest = {};
      for (int at = 0; at < count; at += kLanes) {
        std::memcpy(&values, terms + at, Bytes);
        if (sweep == 0) __builtin_prefetch(terms + at + kBatch);
        high.take_from(values);
        low.take_from(values);
        largest.note(values);
        std::memcpy(rests + at, &values, Bytes);
      }
      high.add_to(sum, count);
      low.add_to(sum, count);
    }
    for (int at = 0; at < count; ++at) add(sum, addend_of(terms[at]));
  }

  [[gnu::always_inline]] static void run(const ms_coding& step, Count first, Count last) {
    auto* sum = static_cast<Word*>(step.workspace);
    alignas(64) std::array<double, kBatch> rests;
    const bool can_slice = has_default_arithmetic();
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
      add_batch(sum, terms, count, rests.data());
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
