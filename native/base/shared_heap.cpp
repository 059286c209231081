#include "base/shared_heap.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <utility>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/pages.hpp"
#include "base/progress_thread.hpp"
#include "base/snapshot.hpp"

namespace ms::shared_heap {
namespace {

struct Allocation {
  Extent extent;  // empty in a forked child, whose memory is private
  Mapping mapping;
  bool is_withheld = false;

  [[nodiscard]] bool needs_copy() const { return extent.bytes != 0 && !is_withheld; }
};

// A process pool forks its workers in a burst, so a large snapshot is kept briefly for them all.
class Heap final : private ProgressThread::Client {
 public:
  std::mutex mutex;
  std::map<const std::byte*, Allocation> allocations;

  static inline thread_local bool expects_exec = false;

  void before_fork() noexcept {
    mutex.lock();
    SharedFile::before_fork();
    if (expects_exec) return;
    Snapshot::Sources sources;
    for (const auto& [start, allocation] : allocations) {
      if (allocation.needs_copy()) sources.push_back(allocation.mapping.pages());
    }
    snapshot_.take(std::move(sources));
  }

  void after_fork_in_parent() noexcept {
    constexpr std::size_t kWorthKeeping = std::size_t{16} << 20;
    SharedFile::after_fork_in_parent();
    if (!expects_exec) forked_at_ = Clock::now();
    if (snapshot_.bytes() < kWorthKeeping || !enlist()) snapshot_ = {};
    mutex.unlock();
  }

  void after_fork_in_child() noexcept {
    if (!(expects_exec ? view_privately() : snapshot_.install())) {
      std::fputs("mpistream: no memory is left for a forked child's copy of the shared arrays\n",
                 stderr);
      _exit(1);
    }
    SharedFile::after_fork_in_child();
    for (auto& [start, allocation] : allocations) {
      const auto pages = allocation.mapping.pages();
      if (allocation.is_withheld) close_off(pages);
      allocation = {{}, Mapping(pages, pages.data())};
    }
    snapshot_ = {};
    is_enlisted_ = expects_exec = false;
    mutex.unlock();
  }

 private:
  // Makes the pages inaccessible. They stay mapped, as the child's objects will still free them.
  static void close_off(std::span<std::byte> pages) {
    constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (mmap(pages.data(), pages.size(), PROT_NONE, kFlags, -1, 0) == MAP_FAILED) _exit(1);
  }

  [[nodiscard]] bool view_privately() const {
    return std::ranges::all_of(allocations, [](const auto& entry) {
      const Allocation& one = entry.second;
      return !one.needs_copy() || SharedFile::own()->map_privately(one.extent, one.mapping.data());
    });
  }

  bool enlist() noexcept {
    try {
      if (!is_enlisted_) ProgressThread::shared().add(this);
      return is_enlisted_ = true;
    } catch (const std::exception&) {
      return false;
    }
  }

  Need attend() noexcept override {
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (lock && snapshot_.bytes() != 0 && Clock::now() - forked_at_ > 1s) snapshot_ = {};
    return Need::kNothing;
  }

  Snapshot snapshot_;
  Time forked_at_{};
  bool is_enlisted_ = false;
};

// vfork and posix_spawn run none of these handlers.
[[gnu::constructor]] void watch_forks() {
  pthread_atfork([] { immortal<Heap>().before_fork(); },
                 [] { immortal<Heap>().after_fork_in_parent(); },
                 [] { immortal<Heap>().after_fork_in_child(); });
}

Allocation allocate_shared(std::size_t bytes) {
  SharedFile& file = *SharedFile::own();
  Allocation allocation{file.reserve(bytes), {}};
  try {
    file.commit(allocation.extent);
    allocation.mapping = file.map(allocation.extent);
  } catch (...) {
    file.release(allocation.extent);
    throw;
  }
  allocation.mapping.prefer_huge_pages();
  // A child must inherit the range, or another library's fork handler could take it before ours.
  madvise(allocation.mapping.data(), allocation.extent.bytes, MADV_DOFORK);
  return allocation;
}

Allocation allocate_private(std::size_t bytes) {
  Allocation allocation{
      {}, Mapping::of_private_memory(round_up(std::max<std::size_t>(bytes, 1), page_size()))};
  if (allocation.mapping.data() != nullptr) return allocation;
  throw Error(MS_ERR_MEMORY, "cannot get ", bytes, " bytes of memory");
}

}  // namespace

void* allocate(std::size_t bytes) {
  Allocation allocation =
      SharedFile::is_own_inherited() ? allocate_private(bytes) : allocate_shared(bytes);
  std::byte* address = allocation.mapping.data();
  const std::scoped_lock lock(immortal<Heap>().mutex);
  immortal<Heap>().allocations.emplace(address, std::move(allocation));
  return address;
}

void free(void* address) {
  std::unique_lock lock(immortal<Heap>().mutex);
  const auto entry = immortal<Heap>().allocations.extract(static_cast<std::byte*>(address));
  lock.unlock();
  if (!entry.empty()) SharedFile::own()->release(entry.mapped().extent);
}

void withhold_from_children(void* address) {
  const std::scoped_lock lock(immortal<Heap>().mutex);
  const auto entry = immortal<Heap>().allocations.find(static_cast<std::byte*>(address));
  if (entry != immortal<Heap>().allocations.end()) entry->second.is_withheld = true;
}

void expect_exec(bool is_expected) { Heap::expects_exec = is_expected; }

std::optional<Position> allocation_of(const std::byte* address) {
  const std::scoped_lock lock(immortal<Heap>().mutex);
  const auto after = immortal<Heap>().allocations.upper_bound(address);
  if (after == immortal<Heap>().allocations.begin()) return std::nullopt;
  const auto& [start, allocation] = *std::prev(after);
  const auto offset = static_cast<std::uint64_t>(address - start);
  if (offset >= allocation.extent.bytes) return std::nullopt;
  return Position{allocation.extent, offset};
}

std::optional<Extent> locate(std::span<const std::byte> memory) {
  const auto array = allocation_of(memory.data());
  if (!array || array->offset + memory.size() > array->extent.bytes) return std::nullopt;
  return Extent{array->extent.offset + array->offset, memory.size()};
}

}  // namespace ms::shared_heap
