#include "core/lease.hpp"

#include <atomic>
#include <mutex>
#include <vector>

#include "base/lifetime.hpp"

namespace ms::lease {
namespace {

struct Ended {
  std::mutex mutex;
  std::vector<std::uint64_t> numbers;
  std::atomic<bool> any{false};
};

}  // namespace

std::shared_ptr<void> begin(std::uint64_t number) {
  return {nullptr, [number](void*) {
            const std::scoped_lock lock(immortal<Ended>().mutex);
            immortal<Ended>().numbers.push_back(number);
            immortal<Ended>().any = true;
          }};
}

bool any_ended() { return immortal<Ended>().any; }

std::size_t collect(std::span<std::uint64_t> numbers) {
  const std::scoped_lock lock(immortal<Ended>().mutex);
  std::size_t count = 0;
  for (; count < numbers.size() && !immortal<Ended>().numbers.empty(); ++count) {
    numbers[count] = immortal<Ended>().numbers.back();
    immortal<Ended>().numbers.pop_back();
  }
  immortal<Ended>().any = !immortal<Ended>().numbers.empty();
  return count;
}

}  // namespace ms::lease
