// Our arithmetic, as operations for the MPI library. MPI passes such a function no context, so each
// kind of fold gets a function of its own.
#include <algorithm>
#include <array>
#include <mutex>
#include <tuple>
#include <utility>

#include "base/fold.hpp"
#include "runtime/guard.hpp"

namespace ms {
namespace {

// Each operation on each type, and each headroom for the five types of floats, are fewer.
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

ms_status ms_flat_plan_partials(ms_flat* flat, int ranks, int is_average) {
  return ms::guard([&] {
    const ms::Element element = ms::reducible(flat->element, flat->op);
    const ms::Fold fold = ms::Fold::of(flat->op, element, ranks, is_average != 0);
    flat->divisor = fold.divisor;
    flat->wide_itemsize = static_cast<std::int64_t>(fold.wide_size);
    flat->headroom = fold.headroom;
  });
}

ms_status ms_flat_user_function(const ms_flat* flat, void** function) {
  return ms::guard([&] {
    const ms::Fold fold{flat->op,
                        ms::reducible(flat->element, flat->op),
                        static_cast<std::size_t>(flat->wide_itemsize),
                        flat->headroom,
                        true,
                        true,
                        true};
    *function = reinterpret_cast<void*>(ms::kFunctions[ms::number_of(fold)]);
  });
}
