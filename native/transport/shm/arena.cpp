#include "transport/shm/arena.hpp"

#include <cstring>

#include "base/pages.hpp"
#include "base/wire.hpp"

namespace ms {
namespace {

std::uint64_t* ends_gone(std::byte* block) {
  return &reinterpret_cast<Arena::Head*>(block)->ends_gone;
}

}  // namespace

Arena::~Arena() {
  if (extent_.bytes != 0) SharedFile::own()->release(extent_);
}

std::optional<Extent> Arena::take(std::size_t bytes) {
  if (bytes > kBlockBytes) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  const std::size_t stride = round_up(kBlockBytes, page_size());  // A GPU maps whole pages.
  if (extent_.bytes == 0) extent_ = SharedFile::own()->reserve(kBlocks * stride);
  std::byte* first = view(SharedFile::own(), extent_);
  for (std::size_t index = 0; index < kBlocks; ++index) {
    std::byte* block = first + index * stride;
    // Acquire: orders both ends' last use of the block before we clear it.
    if (was_taken_[index] && __atomic_load_n(ends_gone(block), __ATOMIC_ACQUIRE) < 2) continue;
    was_taken_[index] = true;
    std::memset(block, 0, bytes);
    return Extent{extent_.offset + index * stride, round_up(bytes, page_size())};
  }
  return std::nullopt;
}

void Arena::leave(std::byte* block) {
  __atomic_fetch_add(ends_gone(block), 1, __ATOMIC_RELEASE);  // pairs with take()
}

std::byte* Arena::find(const std::shared_ptr<SharedFile>& file, Extent arena, Extent block) {
  const std::uint64_t offset = block.offset - arena.offset;
  if (arena.bytes != kBlocks * round_up(kBlockBytes, page_size()) || offset > arena.bytes ||
      block.bytes > arena.bytes - offset) {
    throw Reader::damaged();
  }
  const std::scoped_lock lock(mutex_);
  return view(file, arena) + offset;
}

std::byte* Arena::view(const std::shared_ptr<SharedFile>& file, Extent arena) {
  const std::pair key(file.get(), arena.offset);
  if (!views_.contains(key)) {
    file->commit(arena);
    views_.emplace(key, View{file, file->map(arena)});
  }
  return views_.at(key).mapping.data();
}

}  // namespace ms
