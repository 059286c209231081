#include "base/fold.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cfenv>
#include <cstring>

#include "base/partials.hpp"
#include "base/vector_loops.hpp"

namespace ms {
namespace {

// A fold that needs several passes works on blocks that stay in the L1 cache.
constexpr std::size_t kBlockBytes = 4096;
struct alignas(32) Block : std::array<std::byte, kBlockBytes> {};

// These stand in for a missing operand, since adding -0 changes no bit of any number.
template <class T>
constexpr auto kMinusZeros = [] {
  std::array<T, kBlockBytes / sizeof(T)> zeros{};
  zeros.fill(-T{0});
  return zeros;
}();

// The floating-point status flags show, at no cost, whether any product of a block left the range.
constexpr int kRangeErrors = FE_OVERFLOW | FE_UNDERFLOW;

class Passes {
 public:
  Passes(const Fold& fold, const std::byte* with, const std::byte* source)
      : fold_(fold),
        with_(with),
        source_(source),
        operands_(fold.terms + (with != nullptr ? 1 : 0)),
        has_exponents_(fold.has_exponents()),
        size_(has_exponents_ ? fold.wide_size / 2 : fold.wide_size),
        converts_(size_ != size_of(fold.element)),
        conversions_(loops::conversions(fold.element, size_)),
        combine_(loops::combiner(fold.op, computed_as())) {}

  [[nodiscard]] std::size_t block_length() const { return kBlockBytes / size_; }

  void run(std::byte* target, std::size_t first, std::size_t count) {
    const std::size_t bytes = count * size_;
    const bool narrows = converts_ && !fold_.is_target_wide;
    const bool multiplies = fold_.multiplies_floats();
    // A product may have to be redone, so it must not overwrite an operand yet.
    const bool is_apart = !(has_exponents_ && fold_.is_target_wide) &&
                          target != address_of(0, first) &&
                          target != address_of(operands_ - 1, first);
    std::byte* result = narrows || (multiplies && !is_apart) ? result_.data() : target;
    if (multiplies && std::fetestexcept(kRangeErrors) != 0) std::feclearexcept(kRangeErrors);
    is_in_range_ = true;

    const std::byte* left = widened(0, first, count, left_.data());
    for (int operand = 1; operand + 1 < operands_; ++operand) {
      combine_(left_.data(), left, widened(operand, first, count, right_.data()), bytes);
      left = left_.data();
    }
    const std::byte* right =
        operands_ > 1 ? widened(operands_ - 1, first, count, right_.data()) : nullptr;

    if (fold_.headroom != 0 && real_size() == sizeof(float)) {
      add_reals<float>(result, left, right, first, bytes);
    } else if (fold_.headroom != 0) {
      add_reals<double>(result, left, right, first, bytes);
    } else if (right != nullptr) {
      combine_(result, left, right, bytes);
    } else if (is_logical(fold_.op)) {  // Even a lone operand must become 0 or 1.
      loops::combiner(Op::kLor, fold_.element)(result, left, left, bytes);
    } else if (result != left) {
      std::memcpy(result, left, bytes);
    }

    if (multiplies && (!is_in_range_ || std::fetestexcept(kRangeErrors) != 0)) {
      real_size() == sizeof(float) ? multiply_extended<float>(target, first, count)
                                   : multiply_extended<double>(target, first, count);
    } else if (narrows) {
      conversions_.narrow(target, result, count, std::max(fold_.divisor, 1));
    } else if (has_exponents_ && fold_.is_target_wide) {
      loops::exponents(real_size()).add(target, result, bytes);
    } else if (result != target) {
      std::memcpy(target, result, bytes);
    }
  }

 private:
  [[nodiscard]] Element computed_as() const {
    if (!converts_ || is_half(fold_.element)) return fold_.element;
    return size_ == 4 ? Element::kInt32 : Element::kInt64;
  }

  [[nodiscard]] std::size_t real_size() const {
    return size_ / (is_complex(fold_.element) ? 2 : 1);
  }

  [[nodiscard]] bool is_wide(int operand) const {
    return operand == 0 && with_ != nullptr ? fold_.is_with_wide : fold_.is_source_wide;
  }

  [[nodiscard]] const std::byte* address_of(int operand, std::size_t index) const {
    const int term = with_ != nullptr ? operand - 1 : operand;
    const std::byte* array = term < 0 ? with_ : source_ + term * fold_.term_bytes;
    return array + index * fold_.size(is_wide(operand));
  }

  // Returns `count` elements of an operand, which are converted into `room` if they need it.
  const std::byte* widened(int operand, std::size_t first, std::size_t count, std::byte* room) {
    const std::byte* array = address_of(operand, first);
    if (has_exponents_ && is_wide(operand)) {
      is_in_range_ &= loops::exponents(real_size()).drop(room, array, count * size_);
    } else if (converts_ && !is_wide(operand)) {
      conversions_.widen(room, array, count);
    } else {
      return array;
    }
    return room;
  }

  template <class T>
  void multiply_extended(std::byte* target, std::size_t first, std::size_t count) {
    const std::size_t parts = size_ / sizeof(T);
    for (std::size_t index = 0; index < count; ++index) {
      ms_partials::Product<T> product = factor<T>(0, first + index);
      for (int operand = 1; operand < operands_; ++operand) {
        product.multiply(factor<T>(operand, first + index), parts == 2);
      }
      std::byte* to = target + index * fold_.size(fold_.is_target_wide);
      const std::array extended{product.parts[0].partial(), product.parts[1].partial()};
      const std::array plain{product.parts[0].rounded(), product.parts[1].rounded()};
      if (has_exponents_ && fold_.is_target_wide) {
        std::memcpy(to, extended.data(), 2 * size_);
      } else if (converts_ && !fold_.is_target_wide) {
        conversions_.narrow(to, reinterpret_cast<const std::byte*>(plain.data()), 1, 1);
      } else {
        std::memcpy(to, plain.data(), size_);
      }
    }
  }

  template <class T>
  ms_partials::Product<T> factor(int operand, std::size_t index) {
    ms_partials::Product<T> factor{};
    if (has_exponents_ && is_wide(operand)) {
      std::memcpy(&factor, address_of(operand, index), 2 * size_);
      return factor;
    }
    const std::byte* plain = widened(operand, index, 1, left_.data());
    for (std::size_t part = 0; part < size_ / sizeof(T); ++part) {
      factor.parts[part].value = load<T>(plain + part * sizeof(T));
    }
    return factor;
  }

  template <class T>
  void add_reals(std::byte* to, const std::byte* left, const std::byte* right, std::size_t first,
                 std::size_t bytes) {
    const loops::AddFinite add_finite = loops::finite_adder(sizeof(T));
    if (right == nullptr) right = reinterpret_cast<const std::byte*>(kMinusZeros<T>.data());
    for (std::size_t at = 0; at < bytes;) {
      at += add_finite(to + at, left + at, right + at, bytes - at, fold_.divisor);
      for (const std::size_t end = std::min(at + loops::kMostSkipped, bytes); at < end;
           at += sizeof(T)) {
        T sum = load<T>(left + at) + load<T>(right + at);
        if (!ms_partials::Headroom<T>::is_finite(sum)) {
          sum = add_with_headroom<T>(first + at / size_, at % size_);
        } else if (fold_.divisor != 0) {
          sum /= static_cast<T>(fold_.divisor);
        }
        std::memcpy(to + at, &sum, sizeof sum);
      }
    }
  }

  // `part` is the byte offset of the real or the imaginary part within the element.
  template <class T>
  [[nodiscard]] T add_with_headroom(std::size_t index, std::size_t part) {
    const ms_partials::Headroom<T> headroom(fold_.headroom);
    T sum = 0;
    for (int operand = 0; operand < operands_; ++operand) {
      std::array<std::byte, sizeof(T)> room{};
      const T value = load<T>(widened(operand, index, 1, room.data()) + part);
      sum += headroom.scaled(value, is_wide(operand));
    }
    if (fold_.is_target_wide) return headroom.partial(sum);
    return headroom.result(sum, fold_.divisor, fold_.is_with_wide || fold_.is_source_wide);
  }

  template <class T>
  static T load(const std::byte* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
  }

  const Fold& fold_;
  const std::byte* with_;
  const std::byte* source_;
  int operands_;
  bool has_exponents_;
  std::size_t size_;  // of an element, in the type that the passes compute in
  bool converts_;
  bool is_in_range_ = true;  // no operand of this block has needed its exponent
  loops::Conversions conversions_;
  loops::Combine combine_;
  Block left_, right_, result_;
};

}  // namespace

Fold Fold::of(Arithmetic arithmetic, int terms) {
  const auto [op, element, is_average] = arithmetic;
  const unsigned growth = std::bit_width(static_cast<unsigned>(std::max(terms - 1, 1)));
  Fold fold{.op = op,
            .element = element,
            .wide_size = computed_size_of(element),
            .divisor = is_average ? terms : 0};
  if (is_integer(element) && is_average) {
    fold.wide_size = std::max<std::size_t>(4, std::bit_ceil(size_of(element) + growth / 8 + 1));
  } else if (fold.multiplies_floats() && terms > 2) {
    fold.wide_size *= 2;
  } else if (op == Op::kSum && !is_integer(element)) {
    fold.headroom = growth;
  }
  return fold;
}

void Fold::run(std::byte* target, const std::byte* with, const std::byte* source, std::size_t first,
               std::size_t last) const {
  if (is_plain(with != nullptr)) {
    const std::size_t at = first * size_of(element);
    return loops::combiner(op, element)(target + at, with + at, source + at,
                                        last * size_of(element) - at);
  }
  const bool has_partials = is_target_wide || is_with_wide || is_source_wide;
  if (element == Element::kFloat16 && with != nullptr && divisor == 0 && !has_partials) {
    if (const loops::Combine combine = loops::float16_combiner(op)) {
      const std::size_t count = (last - first) / loops::kHalvesAtOnce * loops::kHalvesAtOnce;
      combine(target + 2 * first, with + 2 * first, source + 2 * first, 2 * count);
      first += count;
    }
  }
  Passes passes(*this, with, source);
  const std::size_t each = passes.block_length();
  for (std::size_t at = first; at < last; at += each) {
    passes.run(target + at * size(is_target_wide), at, std::min(each, last - at));
  }
}

}  // namespace ms
