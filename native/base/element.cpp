#include "base/element.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace ms {

Element reducible(std::string_view name, ms_op op) {
  // In the order of Element.
  static constexpr std::array<std::string_view, 14> kNames{
      "int8",   "int16",   "int32",   "int64",     "uint8",      "uint16",  "uint32",
      "uint64", "float32", "float64", "complex64", "complex128", "float16", "bfloat16"};
  const auto* known = std::find(kNames.begin(), kNames.end(), name);
  if (known == kNames.end()) {
    throw Error(MS_ERR_USAGE, "cannot reduce ", name,
                ": use an integer type, a float of 16, 32 or 64 bits, complex64 or complex128");
  }
  if (name.starts_with("complex") && (op == MS_OP_MIN || op == MS_OP_MAX)) {
    throw Error(MS_ERR_USAGE, "complex numbers have no minimum or maximum");
  }
  return static_cast<Element>(known - kNames.begin());
}

}  // namespace ms
