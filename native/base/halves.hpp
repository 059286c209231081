// Converts 16-bit floats in software. The GPU kernel compiles this too, so it includes nothing.
#ifndef MS_BASE_HALVES_HPP
#define MS_BASE_HALVES_HPP

#ifndef MS_PORTABLE
#define MS_PORTABLE inline
#endif

namespace ms_halves {

using Half = unsigned short;

union Single {
  unsigned bits;
  float value;
};

MS_PORTABLE unsigned bits_of(float value) {
  Single single;
  single.value = value;
  return single.bits;
}

MS_PORTABLE float value_of(unsigned bits) { return Single{bits}.value; }

constexpr unsigned kInfinity = 0x7F800000;
constexpr unsigned kRebias = (127U - 15) << 23;

MS_PORTABLE float from_float16(Half half) {
  const unsigned size = half & 0x7FFFU;
  unsigned bits = (size << 13) + kRebias;
  if (size >= 0x7C00) bits |= kInfinity;
  if (size < 0x0400) bits = bits_of(static_cast<float>(size) * 0x1p-24F);
  return value_of(bits | (half & 0x8000U) << 16);
}

// This and to_bfloat16 round to nearest, with ties to even.
MS_PORTABLE Half to_float16(float value) {
  const unsigned size = bits_of(value) & 0x7FFFFFFF;
  unsigned half = (size - kRebias + 0xFFF + (size >> 13 & 1)) >> 13;
  // The last place of 0.5F equals that of a subnormal float16, so the addition does the rounding.
  const unsigned subnormal = bits_of(value_of(size) + 0.5F) - bits_of(0.5F);
  half ^= (half ^ subnormal) & (size < 0x38800000 ? ~0U : 0);  // A branch would not vectorize.
  if (size >= 0x477FF000) half = size > kInfinity ? 0x7E00 : 0x7C00;
  return static_cast<Half>(half | (bits_of(value) >> 16 & 0x8000));
}

MS_PORTABLE float from_bfloat16(Half half) { return value_of(static_cast<unsigned>(half) << 16); }

MS_PORTABLE Half to_bfloat16(float value) {
  const unsigned bits = bits_of(value);
  const bool is_nan = (bits & 0x7FFFFFFF) > kInfinity;
  return static_cast<Half>((is_nan ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

}  // namespace ms_halves

#endif
