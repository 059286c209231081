#include "base/element.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace ms {

Element reducible(std::string_view name, ms_op op) {
#define MS_SPELLING(name, spelling, ...) std::string_view(spelling),
  static constexpr std::array kNames{MS_ELEMENTS(MS_SPELLING)};
#undef MS_SPELLING
  const auto* known = std::ranges::find(kNames, name);
  if (known == kNames.end()) {
    throw Error(MS_ERR_USAGE, "cannot reduce ", name,
                ": use an integer type, a float of 16, 32 or 64 bits, complex64 or complex128");
  }
  const auto element = static_cast<Element>(known - kNames.begin());
  if (is_complex(element) && (op == MS_OP_MIN || op == MS_OP_MAX)) {
    throw Error(MS_ERR_USAGE, "complex numbers have no minimum or maximum");
  }
  if ((is_logical(op) || is_bitwise(op)) && !is_integer(element)) {
    throw Error(MS_ERR_USAGE, "logical and bitwise operations are not defined on ", name);
  }
  return element;
}

}  // namespace ms
