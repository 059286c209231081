#include "base/mapping_budget.hpp"

#include <algorithm>
#include <atomic>
#include <fstream>
#include <limits>

#include "base/error.hpp"

namespace ms::mapping_budget {
namespace {

constexpr long kLeftToOthers = 2048;
constexpr long kUncounted = 1024;

// Counting is slow, so each count allows many more mappings.
std::atomic<long> allowance{kUncounted};

long count_mappings() {
  std::ifstream list("/proc/self/maps");
  long count = 0;
  while (list.ignore(std::numeric_limits<std::streamsize>::max(), '\n').good()) ++count;
  return count;
}

}  // namespace

std::optional<std::string> take(long count) {
  if ((allowance -= count) >= 0) return std::nullopt;
  long limit = 0;
  if (!(std::ifstream("/proc/sys/vm/max_map_count") >> limit)) {
    allowance = kUncounted;
    return std::nullopt;
  }
  const long used = count_mappings();
  const long room = limit - kLeftToOthers - used;
  if (room < count) {
    return text("the process has ", used, " memory mappings, and vm.max_map_count allows ", limit,
                ", of which ", kLeftToOthers,
                " are left to other libraries; free some arrays, requests or queues");
  }
  allowance = std::max(room / 2, std::min(room - count, 64L));
  return std::nullopt;
}

}  // namespace ms::mapping_budget
