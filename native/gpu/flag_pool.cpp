#include "gpu/flag_pool.hpp"

#include <map>
#include <mutex>

#include "base/pages.hpp"
#include "gpu/memory.hpp"

namespace ms::gpu {
namespace {

constexpr std::size_t kSlabBytes = std::size_t{2} << 20;
constexpr std::size_t kAlignment = 256;

class Pool {
 public:
  explicit Pool(Place place) : place_(place) { add_slab(); }

  // No piece is used twice, so a late write by an old peer harms nobody.
  std::shared_ptr<std::byte> take(std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (bytes > kSlabBytes - used_) add_slab();
    std::byte* piece = slab_.get() + used_;
    used_ += round_up(bytes, kAlignment);
    return {slab_, piece};
  }

 private:
  void add_slab() {
    auto slab = allocate(place_, kSlabBytes, Sharing::kPolled);
    run_now(place_, "zeroing GPU memory", [&](const Api& api, Handle stream) {
      return api.fill(slab.get(), 0, kSlabBytes, stream);
    });
    slab_ = std::move(slab);
    used_ = 0;
  }

  Place place_;
  std::mutex mutex_;
  std::shared_ptr<std::byte> slab_;
  std::size_t used_ = 0;
};

std::shared_ptr<Pool> pool_on(Place place) {
  static std::mutex mutex;
  auto& pools = immortal<std::map<Place, std::weak_ptr<Pool>>>();
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Pool> pool = pools[place].lock();
  if (!pool) pools[place] = pool = std::make_shared<Pool>(place);
  return pool;
}

}  // namespace

std::shared_ptr<std::byte> allocate_flags(Place place, std::size_t bytes) {
  auto pool = pool_on(place);
  auto piece = pool->take(bytes);
  return {piece.get(), [pool, piece](std::byte*) {}};
}

std::shared_ptr<void> hold_flag_pool(Place place) { return pool_on(place); }

}  // namespace ms::gpu
