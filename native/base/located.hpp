// A value with its index, for "minloc" and "maxloc". The GPU kernel compiles this too.
#ifndef MS_BASE_LOCATED_HPP
#define MS_BASE_LOCATED_HPP

#ifndef MS_PORTABLE
#define MS_PORTABLE inline
#endif

namespace ms_located {

template <class T>
struct Located {
  union {
    T value;
    unsigned long long bits;
  };
  long long index;
};

// A NaN wins, as in a minimum. Ties go to the least index, and then to the least bits, so the order
// of the operands never matters.
template <class T>
MS_PORTABLE Located<T> better(bool wants_least, Located<T> a, Located<T> b) {
  const bool is_a_nan = a.value != a.value;
  const bool is_b_nan = b.value != b.value;
  if (is_a_nan != is_b_nan) return is_a_nan ? a : b;
  if (!is_a_nan && a.value != b.value) return (a.value < b.value) == wants_least ? a : b;
  if (a.index != b.index) return a.index < b.index ? a : b;
  return a.bits < b.bits ? a : b;
}

template <class T>
inline constexpr bool kIsLocated = false;
template <class T>
inline constexpr bool kIsLocated<Located<T>> = true;

}  // namespace ms_located

#endif
