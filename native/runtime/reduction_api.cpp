// The C interface of reductions. It includes our arithmetic as operations for the MPI library,
// which passes such a function no context, so each kind of fold gets a function of its own.
#include <algorithm>
#include <array>
#include <mutex>
#include <tuple>
#include <utility>

#include "base/fold.hpp"
#include "runtime/guard.hpp"

namespace ms {
namespace {

// This is enough for each operation on each type, and each headroom of the five float types.
constexpr std::size_t kMostKinds = 384;

std::mutex kinds_mutex;
std::array<Fold, kMostKinds> kinds;
std::size_t kind_count = 0;

template <std::size_t Kind>
void user_function(void* in, void* in_out, const int* count, void* /*datatype*/) {
  auto* target = static_cast<std::byte*>(in_out);
  kinds[Kind].run(target, target, static_cast<std::byte*>(in), 0, *count);
}

constexpr auto kFunctions = []<std::size_t... Kinds>(std::index_sequence<Kinds...>) {
  return std::array{user_function<Kinds>...};
}(std::make_index_sequence<kMostKinds>());

std::size_t number_of(const Fold& fold) {
  const auto key = [](const Fold& of) {
    return std::tuple(of.op, of.element, of.wide_size, of.headroom);
  };
  const std::scoped_lock lock(kinds_mutex);
  const auto known = std::span(kinds).first(kind_count);
  const std::size_t number = std::ranges::find(known, key(fold), key) - known.begin();
  if (number == kind_count) kinds.at(kind_count++) = fold;
  return number;
}

}  // namespace
}  // namespace ms

const char* ms_op_names(void) { return ms::keep(ms::op_names()); }

ms_status ms_schedule_plan_partials(ms_schedule* schedule, int terms) {
  return ms::guard([&] {
    const ms::Fold fold = ms::Fold::of(ms::Arithmetic::of(schedule->op, schedule->element), terms);
    schedule->divisor = fold.divisor;
    schedule->wide_itemsize = static_cast<std::int64_t>(fold.wide_size);
    schedule->headroom = fold.headroom;
  });
}

ms_status ms_schedule_user_function(const ms_schedule* schedule, void** function) {
  return ms::guard([&] {
    const auto arithmetic = ms::Arithmetic::of(schedule->op, schedule->element);
    const auto wide_size = static_cast<std::size_t>(schedule->wide_itemsize);
    const ms::Fold fold{
        arithmetic.op, arithmetic.element, wide_size, schedule->headroom, true, true, true};
    *function = reinterpret_cast<void*>(ms::kFunctions[ms::number_of(fold)]);
  });
}
