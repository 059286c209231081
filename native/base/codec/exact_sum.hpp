// Sums floats exactly, in one long integer that counts units of 2^-1074. Its digits have 32 bits
// and lie in signed words of 64, so many terms, or ranks, can be added before any carry. The last
// words count the NaNs and the infinities. The host and the GPU kernel both compile this file.
#ifndef MS_CODEC_EXACT_SUM_HPP
#define MS_CODEC_EXACT_SUM_HPP

#include "tile.hpp"

namespace ms_exact {

using Word = long long;
using Bits = unsigned long long;

constexpr int kWords = MS_SUM_WORDS;
constexpr int kDigits = kWords - 3;  // 66 hold any one float64
constexpr int kNans = kDigits, kPlusInfinities = kDigits + 1, kMinusInfinities = kDigits + 2;
constexpr Bits kDigitMask = 0xFFFFFFFF;
constexpr Bits kSign = Bits{1} << 63;
constexpr Bits kHiddenBit = Bits{1} << 52;
constexpr Bits kInfinity = Bits{0x7FF} << 52;

union Double {
  Bits bits;
  double value;
};

MS_PORTABLE Bits bits_of(double value) {
  Double both;
  both.value = value;
  return both.bits;
}

MS_PORTABLE double term_at(const ms_coding& step, ms_codecs::Count index) {
  if (step.input_type == MS_REAL_FLOAT64) return static_cast<const double*>(step.input)[index];
  return ms_codecs::input_at(step.input, step.input_type, index);
}

// What to add to three digits, from `first` on.
struct Addend {
  int first;
  Word digits[3];
};

// Returns magnitude * 2^shift units.
MS_PORTABLE Addend shifted(Bits magnitude, bool is_negative, int shift) {
  const Bits low = magnitude << shift % 32;
  const Bits high = magnitude >> 32 >> (32 - shift % 32);
  const Word sign = is_negative ? -1 : 1;
  return {shift / 32,
          {sign * static_cast<Word>(low & kDigitMask), sign * static_cast<Word>(low >> 32),
           sign * static_cast<Word>(high)}};
}

MS_PORTABLE Addend addend_of(double term) {
  const Bits bits = bits_of(term);
  const Bits magnitude = bits & ~kSign;
  if (magnitude > kInfinity) return {kNans, {1, 0, 0}};
  if (magnitude == kInfinity) return {kNans, {0, bits == magnitude, bits != magnitude}};
  const int exponent = static_cast<int>(magnitude >> 52);
  const Bits mantissa = exponent == 0 ? magnitude : magnitude % kHiddenBit + kHiddenBit;
  return shifted(mantissa, bits != magnitude, exponent == 0 ? 0 : exponent - 1);
}

// Leaves every digit but the last, which has the sign, between 0 and 2^32.
MS_PORTABLE void carry(Word* to, const Word* from, Word sign) {
  Word carried = 0;
  for (int digit = 0; digit + 1 < kDigits; ++digit) {
    carried += sign * from[digit];
    to[digit] = static_cast<Word>(carried & kDigitMask);
    carried >>= 32;
  }
  to[kDigits - 1] = sign * from[kDigits - 1] + carried;
}

// Rounds a sum that has been carried and is not negative, to the nearest or the even float64.
MS_PORTABLE Bits rounded_magnitude(const Word* sum) {
  int top = kDigits - 1;
  while (top > 1 && sum[top] == 0) --top;
  if (top > 65) return kInfinity;
  Bits head = static_cast<Bits>(sum[top]) << 32 | static_cast<Bits>(sum[top - 1]);
  if (top == 1 && head < 2 * kHiddenBit) return head;  // A small float64 counts units too.

  Bits tail = top > 1 ? static_cast<Bits>(sum[top - 2]) << 32 : 0;
  int shift = 32 * (top - 1) + 11;  // of the mantissa, which is the first 53 bits of `head`
  for (; head < kSign; --shift, tail <<= 1) head = head << 1 | tail >> 63;
  for (int digit = 0; digit < top - 2; ++digit) tail |= static_cast<Bits>(sum[digit]);
  const Bits mantissa = head >> 11;
  const bool is_up = (head & 0x400) != 0 && ((head & 0x3FF) | tail | (mantissa & 1)) != 0;
  const Bits bits = (static_cast<Bits>(shift) << 52) + mantissa + (is_up ? 1 : 0);
  return bits < kInfinity ? bits : kInfinity;
}

MS_PORTABLE double rounded(Word* sum) {
  const bool has_plus = sum[kPlusInfinities] != 0;
  const bool has_minus = sum[kMinusInfinities] != 0;
  if (sum[kNans] != 0 || (has_plus && has_minus)) return Double{kInfinity + kHiddenBit / 2}.value;
  if (has_plus || has_minus) return Double{has_plus ? kInfinity : kInfinity | kSign}.value;
  carry(sum, sum, 1);
  const bool is_negative = sum[kDigits - 1] < 0;
  if (is_negative) carry(sum, sum, -1);
  return Double{rounded_magnitude(sum) | (is_negative ? kSign : 0)}.value;
}

// Adds the input's elements [first, last) to the workspace, on the host.
void add_terms(const ms_coding& step, ms_codecs::Count first, ms_codecs::Count last);

// Runs one of the two passes that take a single thread.
MS_PORTABLE void finish(const ms_coding& step) {
  auto* sum = reinterpret_cast<Word*>(step.encoded);
  if (step.pass == MS_SUM_CARRY) {
    auto* own = static_cast<Word*>(step.workspace);
    carry(sum, own, 1);
    for (int word = kDigits; word < kWords; ++word) sum[word] = own[word];
    for (int word = 0; word < kWords; ++word) own[word] = 0;
  } else if (step.output_type == MS_REAL_FLOAT64) {
    *static_cast<double*>(step.output) = rounded(sum);
  } else {
    *static_cast<float*>(step.output) = static_cast<float>(rounded(sum));
  }
}

}  // namespace ms_exact

#endif
