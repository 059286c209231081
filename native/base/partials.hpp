// Partial sums and products that do not overflow. The GPU kernel compiles this file too.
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

// Returns sum / divisor, rounded toward zero.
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
  using Exponent = int;
  static constexpr int kBias = 127;
  static constexpr int kFractionBits = 23;
};

template <>
struct Format<double> {
  using Bits = u64;
  using Exponent = i64;
  static constexpr int kBias = 1023;
  static constexpr int kFractionBits = 52;
};

// NOLINTBEGIN(readability-redundant-typename): device code is C++17, which needs it.
template <class T>
using BitsOf = typename Format<T>::Bits;
template <class T>
using ExponentOf = typename Format<T>::Exponent;
// NOLINTEND(readability-redundant-typename)

template <class To, class From>
MS_PORTABLE To bit_cast(From from) {
  union {
    From from;
    To to;
  } both{from};
  return both.to;
}

// A partial sum of floats that has a float's size, so it costs nothing extra to send. While it is
// finite it is the plain sum. Past the largest float it is stored in the spare bit patterns of NaN,
// with a few bits less precision. Adding such a code gives a NaN, which tells the caller to redo
// the sum with this class, on values that are divided by 2^(binades + 1).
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

  // Undoes the scaling, and divides unless `divisor` is 0. Partial sums may have been rounded up,
  // so with `has_partials` a result just past the largest float becomes the largest float.
  [[nodiscard]] MS_PORTABLE T result(T scaled, unsigned divisor, bool has_partials) const {
    if (scaled != scaled) return value_of(kInfinity | kBinade / 2);
    const T value = (divisor != 0 ? scaled / static_cast<T>(divisor) : scaled) * scale_;
    if (is_finite(value) || !is_finite(scaled)) return value;
    const Bits beyond = size_of(scaled) + shift_ - kInfinity;
    const bool fits = divisor != 0 || (has_partials && beyond <= 4 * binades_);
    return fits ? signed_as(value, kInfinity - 1) : value;
  }

 private:
  using Bits = BitsOf<T>;

  static constexpr Bits kBinade = Bits{1} << Format<T>::kFractionBits;
  static constexpr Bits kNan = ~Bits{0} >> 1;  // the one code that still means NaN
  static constexpr Bits kInfinity = kNan - (kBinade - 1);
  static constexpr Bits kOne = (kInfinity >> 1) & kInfinity;

  MS_PORTABLE static T value_of(Bits bits) { return bit_cast<T>(bits); }
  MS_PORTABLE static Bits bits_of(T value) { return bit_cast<Bits>(value); }
  MS_PORTABLE static Bits size_of(T value) { return bits_of(value) & kNan; }
  MS_PORTABLE static T signed_as(T model, Bits size) {
    return value_of((bits_of(model) & ~kNan) | size);
  }

  Bits binades_, shift_;
  T scale_;
};

// A partial product of floats: value * 2^exponent. Its arithmetic rounds as T's does, but neither
// overflows nor underflows. So it gives the same bits as T wherever T stays in range.
template <class T>
struct Extended {
  T value;
  ExponentOf<T> exponent;

  MS_PORTABLE Extended operator*(Extended other) const {
    const Extended a = normalized();
    const Extended b = other.normalized();
    return {a.value * b.value, a.exponent + b.exponent};
  }

  MS_PORTABLE Extended operator-() const { return {-value, exponent}; }

  MS_PORTABLE Extended operator+(Extended other) const {
    constexpr int kNegligible = 64;  // A term this many binades below the other rounds away.
    const Extended a = normalized();
    const Extended b = other.normalized();
    const bool is_a_greater = b.value == 0 || (a.value != 0 && a.exponent >= b.exponent);
    const Extended greater = is_a_greater ? a : b;
    const Extended lesser = is_a_greater ? b : a;
    const T scale = power(clamp(lesser.exponent - greater.exponent, -kNegligible, 0));
    return {greater.value + lesser.value * scale, greater.exponent};
  }

  // Returns the nearest T. The first multiplication is exact, so the result is rounded only once.
  [[nodiscard]] MS_PORTABLE T rounded() const {
    if (value != value) return bit_cast<T>(kExponentBits | kBinade / 2);
    const Extended normal = normalized();
    const int total = clamp(normal.exponent, 2 - 2 * kBias, 2 * kBias);
    return normal.value * power(total / 2) * power(total - total / 2);
  }

  // Returns the form to store. Its exponent is zero whenever a normal T can hold the number, so
  // that the vector loops can use the value as it is.
  [[nodiscard]] MS_PORTABLE Extended partial() const {
    const Extended normal = normalized();
    const bool fits = normal.exponent > -kBias && normal.exponent <= kBias;
    return fits ? Extended{rounded(), 0} : normal;
  }

 private:
  static constexpr int kBias = Format<T>::kBias;
  static constexpr BitsOf<T> kBinade = BitsOf<T>{1} << Format<T>::kFractionBits;
  static constexpr BitsOf<T> kExponentBits = (2 * kBias + 1) * kBinade;

  MS_PORTABLE static T power(int exponent) { return bit_cast<T>((exponent + kBias) * kBinade); }

  MS_PORTABLE static int clamp(ExponentOf<T> exponent, int least, int most) {
    if (exponent < least) return least;
    return exponent > most ? most : static_cast<int>(exponent);
  }

  // Scales `value` to a magnitude in [1, 2). Zero, infinity and NaN get an exponent of zero.
  [[nodiscard]] MS_PORTABLE Extended normalized() const {
    constexpr int kLift = 64;  // makes any subnormal number normal
    const int lift = (bit_cast<BitsOf<T>>(value) & kExponentBits) == 0 ? kLift : 0;
    const auto bits = bit_cast<BitsOf<T>>(value * power(lift));
    const auto field = static_cast<int>((bits & kExponentBits) / kBinade);
    if (field == 0 || field == 2 * kBias + 1) return {value, 0};
    return {bit_cast<T>((bits & ~kExponentBits) | kBias * kBinade),
            exponent + field - kBias - lift};
  }
};

// A running product of real or complex factors. A real product uses only parts[0].
template <class T>
struct Product {
  Extended<T> parts[2];

  MS_PORTABLE void multiply(const Product& by, bool is_complex) {
    const Extended<T> real = parts[0] * by.parts[0];
    if (!is_complex) return void(parts[0] = real);
    const Extended<T> imaginary = parts[0] * by.parts[1] + parts[1] * by.parts[0];
    parts[0] = real + -(parts[1] * by.parts[1]);
    parts[1] = imaginary;
  }
};

}  // namespace ms_partials

#endif
