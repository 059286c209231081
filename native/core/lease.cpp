#include "core/lease.hpp"

#include <atomic>
#include <mutex>
#include <vector>

namespace ms::lease {
namespace {

struct Ended {
  std::mutex mutex;
  std::vector<std::uint64_t> numbers;
  std::atomic<bool> any{false};
};

Ended& ended() {
  static auto* const ended = new Ended;  // leases may end after static destructors have run
  return *ended;
}

}  // namespace

std::shared_ptr<void> begin(std::uint64_t number) {
  return {nullptr, [number](void*) {
            const std::scoped_lock lock(ended().mutex);
            ended().numbers.push_back(number);
            ended().any = true;
          }};
}

bool any_ended() { return ended().any; }

std::size_t collect(std::span<std::uint64_t> numbers) {
  const std::scoped_lock lock(ended().mutex);
  std::size_t count = 0;
  for (; count < numbers.size() && !ended().numbers.empty(); ++count) {
    numbers[count] = ended().numbers.back();
    ended().numbers.pop_back();
  }
  ended().any = !ended().numbers.empty();
  return count;
}

}  // namespace ms::lease
