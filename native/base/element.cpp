#include "base/element.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace ms {
namespace {

enum Domain : std::uint8_t { kNumbers, kReals, kIntegers };

struct OpRow {
  std::string_view name;
  Domain operands;
  Op on_bool;
};

#define MS_OP_ROW(op, name, operands, on_bool) OpRow{name, operands, Op::on_bool},
constexpr std::array kOps{MS_OPS(MS_OP_ROW)};
#define MS_ELEMENT_NAME(element, name, ...) std::string_view(name),
constexpr std::array kElementNames{MS_ELEMENTS(MS_ELEMENT_NAME)};

}  // namespace

std::string op_names() {
  std::string names = "avg";
  for (const OpRow& row : kOps) names += text(' ', row.name);
  return names;
}

Arithmetic Arithmetic::of(std::string_view op, std::string_view element) {
  const bool is_average = op == "avg";
  const auto* row = std::ranges::find(kOps, is_average ? "sum" : op, &OpRow::name);
  if (row == kOps.end()) throw Error(MS_ERR_USAGE, "there is no op '", op, "'");
  if (element == "bool" && !is_average) return {row->on_bool, Element::kUint8, false};

  const auto* name = std::ranges::find(kElementNames, element);
  if (name == kElementNames.end() && element != "bool") {
    throw Error(
        MS_ERR_USAGE, "cannot reduce ", element,
        ": use bool, an integer type, a float of 16, 32 or 64 bits, complex64 or complex128");
  }
  const auto type = static_cast<Element>(name - kElementNames.begin());
  if (element != "bool" && is_located(type) && row->operands != kReals) {
    throw Error(MS_ERR_USAGE, "a value with an index has only a minimum and a maximum");
  }
  if (element == "bool" || (row->operands == kIntegers && !is_integer(type))) {
    throw Error(MS_ERR_USAGE, "op='", op, "' is not defined on ", element, ": use ",
                is_average ? "an integer or a float type" : "bool or an integer type");
  }
  if (row->operands == kReals && is_complex(type)) {
    throw Error(MS_ERR_USAGE, "complex numbers have no minimum or maximum, so op cannot be '", op,
                "'");
  }
  return {static_cast<Op>(row - kOps.begin()), type, is_average};
}

}  // namespace ms
