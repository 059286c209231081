#include "transport/shm/arena.hpp"

#include <algorithm>
#include <cstring>

#include "base/pages.hpp"
#include "base/wire.hpp"

namespace ms {
namespace {

std::uint64_t* ends_gone(std::byte* block) {
  return &reinterpret_cast<Arena::Head*>(block)->ends_gone;
}

}  // namespace

std::size_t private_cache_bytes() {
  constexpr long kUsual = 1 << 20;
  static const long reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return reported > 0 ? std::clamp(reported, kUsual / 2, 2 * kUsual) : kUsual;
}

Arena::~Arena() {
  for (const Pool* pool : {&small_, &rings_}) {
    for (std::size_t at = 0; at < pool->blocks.size(); at += pool->slab_blocks) {
      SharedFile::own()->release(pool->blocks[at].slab);
    }
  }
  for (const auto& [peer, block] : shuttle_blocks_) SharedFile::own()->release(block);
}

std::optional<Arena::Block> Arena::take_small(std::size_t bytes) {
  constexpr std::size_t kLargest = std::size_t{12} << 10;
  if (bytes > kLargest) return std::nullopt;
  auto block = take(small_, round_up(kLargest, page_size()), bytes);  // A GPU maps whole pages.
  if (block) block->extent.bytes = round_up(bytes, page_size());
  return block;
}

std::optional<Arena::Block> Arena::take_ring() {
  return take(rings_, 2 * private_cache_bytes(), page_size());
}

Extent Arena::shuttle_block(int peer) {
  constexpr std::size_t kMostPeers = 16;
  const std::scoped_lock lock(mutex_);
  if (const auto found = shuttle_blocks_.find(peer); found != shuttle_blocks_.end())
    return found->second;
  const auto block = shuttle_blocks_.size() < kMostPeers ? new_slab(Shuttle::kBytes) : std::nullopt;
  if (!block) return {};
  shuttles_[peer].locate(Shuttle::kOurs, locate(SharedFile::own(), {*block, *block}));
  shuttles_[peer].hold(Shuttle::kOurs);
  return shuttle_blocks_[peer] = *block;
}

Shuttle& Arena::shuttle(int peer) {
  const std::scoped_lock lock(mutex_);
  return shuttles_[peer];
}

std::optional<Arena::Block> Arena::take(Pool& pool, std::size_t stride, std::size_t zeroed) {
  const std::scoped_lock lock(mutex_);
  for (const Block& block : pool.blocks) {
    std::byte* address = locate(SharedFile::own(), block);
    // Acquire: orders both ends' last use of the block before we clear it.
    if (__atomic_load_n(ends_gone(address), __ATOMIC_ACQUIRE) < 2) continue;
    std::memset(address, 0, zeroed);
    return block;
  }
  if (pool.blocks.size() == pool.most_blocks) return std::nullopt;
  const std::size_t index = pool.blocks.size() % pool.slab_blocks;
  const std::optional<Extent> slab =
      index > 0 ? pool.blocks.back().slab : new_slab(pool.slab_blocks * stride);
  if (!slab) return std::nullopt;
  return pool.blocks.emplace_back(Block{*slab, {slab->offset + index * stride, stride}});
}

// A block of a channel's own is smaller than a slab, and may fit where that does not.
std::optional<Extent> Arena::new_slab(std::size_t bytes) {
  std::optional<Extent> slab;
  try {
    slab = SharedFile::own()->reserve(bytes);
    locate(SharedFile::own(), {*slab, *slab});
    return slab;
  } catch (const Error&) {
    if (slab) SharedFile::own()->release(*slab);
    return std::nullopt;
  }
}

void Arena::leave(std::byte* block) {
  __atomic_fetch_add(ends_gone(block), 1, __ATOMIC_RELEASE);  // pairs with take()
}

std::byte* Arena::find(const std::shared_ptr<SharedFile>& file, Block block) {
  const std::scoped_lock lock(mutex_);
  return locate(file, block);
}

std::byte* Arena::locate(const std::shared_ptr<SharedFile>& file, Block block) {
  const std::pair key(file.get(), block.slab.offset);
  if (!views_.contains(key)) {
    if (block.slab.bytes > kLongestRing || !file->contains(block.slab)) throw Reader::damaged();
    file->commit(block.slab);
    views_.emplace(key, View{file, file->map(block.slab)})
        .first->second.mapping.prefer_huge_pages();
  }
  const std::span pages = views_.at(key).mapping.pages();
  const std::uint64_t offset = block.extent.offset - block.slab.offset;
  if (offset > pages.size() || block.extent.bytes > pages.size() - offset) throw Reader::damaged();
  return pages.data() + offset;
}

}  // namespace ms
