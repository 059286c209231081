// Partial sums that do not overflow. The device kernel is compiled with this too.
#ifndef MS_BASE_PARTIALS_HPP
#define MS_BASE_PARTIALS_HPP

#ifndef MS_PORTABLE
#define MS_PORTABLE inline
#endif

namespace ms_partials {

using i64 = long long;
using u64 = unsigned long long;

// ---- Integers of 64 bits ----

// The value is high * 2^32 + low. Limbs add as two plain integers, for up to 2^31 terms.
struct Limbs {
  i64 low, high;
};

template <class T>
MS_PORTABLE Limbs limbs_of(T value) {
  return {static_cast<i64>(value & 0xFFFFFFFF), static_cast<i64>(value >> 32)};
}

// Rounded toward zero.
MS_PORTABLE u64 quotient(Limbs sum, i64 divisor) {
  const i64 high = sum.high + (sum.low >> 32);
  const i64 rest = (high % divisor + divisor) % divisor;
  const i64 low = rest << 32 | (sum.low & 0xFFFFFFFF);
  const u64 floor = (static_cast<u64>((high - rest) / divisor) << 32) + low / divisor;
  return floor + (high < 0 && low % divisor != 0 ? 1 : 0);
}

// ---- Floats ----

template <class T>
struct Format {
  using Bits = unsigned;
  static constexpr int kFractionBits = 23;
};

template <>
struct Format<double> {
  using Bits = u64;
  static constexpr int kFractionBits = 52;
};

// A partial sum of floats has their size, so it costs nothing to send. While it is finite it is the
// plain sum. Past the largest float, it lives on in the codes that NaNs have to spare, with a few
// bits less precision. Plain addition of such a code gives a NaN, which is the cue to come here.
//
// The arithmetic is then done on values that are scaled down, by one binade more than that.
template <class T>
class Headroom {
 public:
  MS_PORTABLE explicit Headroom(unsigned binades)
      : binades_(binades), shift_((binades + 1) * kBinade), scale_(value_of(kOne + shift_)) {}

  MS_PORTABLE static bool is_finite(T value) { return size_of(value) < kInfinity; }

  [[nodiscard]] MS_PORTABLE T scaled(T value, bool is_partial) const {
    const Bits size = size_of(value);
    if (!is_partial || size <= kInfinity || size == kNan) return value / scale_;
    return signed_as(value, kInfinity - shift_ + (size - kInfinity - 1) * binades_);
  }

  [[nodiscard]] MS_PORTABLE T partial(T scaled) const {
    if (scaled != scaled) return value_of(kNan);
    if (is_finite(scaled * scale_) || !is_finite(scaled)) return scaled * scale_;
    const Bits beyond = size_of(scaled) + shift_ - kInfinity;
    const Bits code = kInfinity + 1 + (beyond + binades_ / 2) / binades_;
    return signed_as(scaled, code < kNan ? code : kInfinity);
  }

  // A divisor of 0 is none. `has_partials` allows for their rounding, which may be upward.
  [[nodiscard]] MS_PORTABLE T result(T scaled, unsigned divisor, bool has_partials) const {
    if (scaled != scaled) return value_of(kInfinity | kBinade / 2);
    const T value = (divisor != 0 ? scaled / static_cast<T>(divisor) : scaled) * scale_;
    if (is_finite(value) || !is_finite(scaled)) return value;
    const Bits beyond = size_of(scaled) + shift_ - kInfinity;
    const bool fits = divisor != 0 || (has_partials && beyond <= 4 * binades_);
    return fits ? signed_as(value, kInfinity - 1) : value;
  }

 private:
  // NOLINTNEXTLINE(readability-redundant-typename): device code is C++17, which needs it.
  using Bits = typename Format<T>::Bits;
  union Word {
    Bits bits;
    T value;
  };

  static constexpr Bits kBinade = Bits{1} << Format<T>::kFractionBits;
  static constexpr Bits kNan = ~Bits{0} >> 1;  // the one code that is left for it
  static constexpr Bits kInfinity = kNan - (kBinade - 1);
  static constexpr Bits kOne = (kInfinity >> 1) & kInfinity;

  MS_PORTABLE static T value_of(Bits bits) { return Word{bits}.value; }
  MS_PORTABLE static Bits bits_of(T value) {
    Word word;
    word.value = value;
    return word.bits;
  }
  MS_PORTABLE static Bits size_of(T value) { return bits_of(value) & kNan; }
  MS_PORTABLE static T signed_as(T model, Bits size) {
    return value_of((bits_of(model) & ~kNan) | size);
  }

  Bits binades_, shift_;
  T scale_;
};

}  // namespace ms_partials

#endif
