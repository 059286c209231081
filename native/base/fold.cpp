#include "base/fold.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/partials.hpp"
#include "base/vector_loops.hpp"

namespace ms {
namespace {

// A fold of several passes takes blocks that stay in the first cache.
constexpr std::size_t kBlockBytes = 4096;
struct alignas(32) Block : std::array<std::byte, kBlockBytes> {};

// Adding these changes no bit of any number.
template <class T>
constexpr auto kMinusZeros = [] {
  std::array<T, kBlockBytes / sizeof(T)> zeros{};
  zeros.fill(-T{0});
  return zeros;
}();

class Passes {
 public:
  Passes(const Fold& fold, const std::byte* with, const std::byte* source)
      : fold_(fold),
        with_(with),
        source_(source),
        operands_(fold.terms + (with != nullptr ? 1 : 0)),
        converts_(fold.wide_size != size_of(fold.element)),
        conversions_(loops::conversions(fold.element, fold.wide_size)),
        combine_(loops::combiner(fold.op, computed_as())) {}

  void run(std::byte* target, std::size_t first, std::size_t count) {
    const std::size_t bytes = count * fold_.wide_size;
    const bool narrows = converts_ && !fold_.is_target_wide;
    std::byte* result = narrows ? result_.data() : target;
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
    } else if (is_logical(fold_.op)) {  // one rank's values too become 0 and 1
      loops::combiner(MS_OP_LOR, fold_.element)(result, left, left, bytes);
    } else if (result != left) {
      std::memcpy(result, left, bytes);
    }
    if (narrows) conversions_.narrow(target, result, count, std::max(fold_.divisor, 1));
  }

 private:
  [[nodiscard]] Element computed_as() const {
    if (!converts_ || is_half(fold_.element)) return fold_.element;
    return fold_.wide_size == 4 ? Element::kInt32 : Element::kInt64;
  }

  [[nodiscard]] std::size_t real_size() const {
    return fold_.wide_size / (is_complex(fold_.element) ? 2 : 1);
  }

  [[nodiscard]] bool is_wide(int operand) const {
    return operand == 0 && with_ != nullptr ? fold_.is_with_wide : fold_.is_source_wide;
  }

  // Some elements of an operand, converted into `room` if they must be.
  const std::byte* widened(int operand, std::size_t first, std::size_t count,
                           std::byte* room) const {
    const int term = with_ != nullptr ? operand - 1 : operand;
    const std::byte* array = term < 0 ? with_ : source_ + term * fold_.term_bytes;
    array += first * fold_.size(is_wide(operand));
    if (!converts_ || is_wide(operand)) return array;
    conversions_.widen(room, array, count);
    return room;
  }

  template <class T>
  void add_reals(std::byte* to, const std::byte* left, const std::byte* right, std::size_t first,
                 std::size_t bytes) const {
    const loops::AddFinite add_finite = loops::finite_adder(sizeof(T));
    if (right == nullptr) right = reinterpret_cast<const std::byte*>(kMinusZeros<T>.data());
    for (std::size_t at = 0; at < bytes;) {
      at += add_finite(to + at, left + at, right + at, bytes - at, fold_.divisor);
      for (const std::size_t end = std::min(at + loops::kMostSkipped, bytes); at < end;
           at += sizeof(T)) {
        T sum = load<T>(left + at) + load<T>(right + at);
        if (!ms_partials::Headroom<T>::is_finite(sum)) {
          sum = add_with_headroom<T>(first + at / fold_.wide_size, at % fold_.wide_size);
        } else if (fold_.divisor != 0) {
          sum /= static_cast<T>(fold_.divisor);
        }
        std::memcpy(to + at, &sum, sizeof sum);
      }
    }
  }

  // `part` is the offset of the real or the imaginary one.
  template <class T>
  [[nodiscard]] T add_with_headroom(std::size_t index, std::size_t part) const {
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
  bool converts_;
  loops::Conversions conversions_;
  loops::Combine combine_;
  Block left_, right_, result_;
};

}  // namespace

void Fold::run(std::byte* target, const std::byte* with, const std::byte* source, std::size_t first,
               std::size_t last) const {
  if (is_plain(with != nullptr)) {
    const std::size_t at = first * wide_size;
    return loops::combiner(op, element)(target + at, with + at, source + at,
                                        (last - first) * wide_size);
  }
  Passes passes(*this, with, source);
  const std::size_t each = kBlockBytes / wide_size;
  for (std::size_t at = first; at < last; at += each) {
    passes.run(target + at * size(is_target_wide), at, std::min(each, last - at));
  }
}

}  // namespace ms
