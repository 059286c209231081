#include "base/mapping_budget.hpp"

#include <algorithm>
#include <atomic>
#include <fstream>
#include <limits>

#include "base/clock.hpp"
#include "base/error.hpp"

namespace ms::mapping_budget {
namespace {

constexpr long kLeftToOthers = 2048;
constexpr long kUncounted = 1024;

// The mappings that may be made before the next count. Counting reads /proc, which is slow.
std::atomic<long> allowance{kUncounted};

// One match may be refused thousands of times, so a count that found no room is kept for a second.
std::atomic<Duration::rep> full_until{0};  // in ticks of the clock
std::atomic<long> last_count{0};

long count_mappings() {
  std::ifstream list("/proc/self/maps");
  long count = 0;
  while (list.ignore(std::numeric_limits<std::streamsize>::max(), '\n').good()) ++count;
  return count;
}

}  // namespace

std::optional<std::string> take(long count) {
  if (allowance.fetch_sub(count) >= count) return std::nullopt;
  long limit = 0;
  if (!(std::ifstream("/proc/sys/vm/max_map_count") >> limit)) {
    allowance = kUncounted;
    return std::nullopt;
  }
  const bool is_known = Clock::now() < Time(Duration(full_until));
  const long used = is_known ? last_count.load() : last_count = count_mappings();
  const long room = limit - kLeftToOthers - used;
  if (room < count) {
    if (!is_known) full_until = (Clock::now() + 1s).time_since_epoch().count();
    return text("the process has ", used, " memory mappings, and vm.max_map_count allows ", limit,
                ", of which ", kLeftToOthers,
                " are left to other libraries; free some arrays, requests or queues");
  }
  full_until = 0;
  allowance = std::max(room / 2, std::min(room - count, 64L));
  return std::nullopt;
}

void note_release() noexcept { full_until = 0; }

}  // namespace ms::mapping_budget
