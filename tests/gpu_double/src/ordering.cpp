// A system-wide fence is __threadfence_system, a release of system scope, or an acquire of system
// scope that meets such a release. A path leads from a thread's store to any thread's load of that
// word, in any process, so the depth of each word is kept in a file that the processes share.
#include "ordering.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <string_view>
#include <tuple>
#include <utility>

#include "engine.hpp"
#include "thread_sanitizer.hpp"

namespace gpu_double::ordering {
namespace {

constexpr int kSystemScope = 5;
constexpr size_t kRecords = 1 << 24;  // words that share one can only make a path seem longer

struct Record {
  uint16_t period;  // in which the word was last stored
  uint8_t depth, is_released;
};

std::atomic<Record>* records;
std::atomic<uint16_t> period;
thread_local const void* last_loaded;

bool acquires(int order) { return order == __ATOMIC_ACQUIRE || order >= __ATOMIC_ACQ_REL; }
bool releases(int order) { return order >= __ATOMIC_RELEASE; }

std::atomic<Record>& record_of(const void* word) {
  return records[(identity_of(word) * 0x9E3779B97F4A7C15 >> 32) % kRecords];
}

}  // namespace

thread_local int64_t depth;

bool is_counting() { return period.load(std::memory_order_relaxed) != 0; }
int64_t depth_at_launch() { return is_counting() ? statistics.serial_fences.load() : 0; }

void end_launch(int64_t deepest) {
  if (is_counting()) statistics.serial_fences = std::max(deepest, depth_at_launch());
}

void before_atomic(const void* word, bool writes, int order, int scope) {
  // The look-up takes a lock, which the sanitizer would take for an order between the threads.
  if (order != __ATOMIC_RELAXED && scope != kSystemScope && !is_sanitized() && !is_private(word)) {
    violation("a kernel ordered memory that others share, but only within its own GPU");
  }
  if (!writes || !is_counting()) return;
  bool is_fence = scope == kSystemScope && releases(order);
  depth += is_fence;
  Record before = record_of(word);
  int64_t deepest = std::max<int64_t>(depth, before.period == period ? before.depth : 0);
  record_of(word) = {period, uint8_t(std::min<int64_t>(deepest, 255)), is_fence};
}

void after_atomic(const void* word, bool reads, int order, int scope) {
  if (!reads) return;
  last_loaded = word;
  if (!is_counting()) return;
  if (scope == kSystemScope) {
    ++statistics.polls;
    statistics.cached_polls += std::string_view(memory_kind(word)) != "uncached";
  }
  Record stored = record_of(word);
  if (stored.period != period) return;
  depth = std::max<int64_t>(depth, stored.depth);
  if (scope != kSystemScope || !acquires(order) || !stored.is_released) return;
  // A record is written just before its word, so several polls may meet one release.
  thread_local std::tuple<const void*, int, int> last_met;
  const decltype(last_met) met{word, stored.period, stored.depth};
  bool is_again = std::exchange(last_met, met) == met && depth > stored.depth;
  depth += !is_again;
}

// The sanitizer knows no fences. This one acquires the word that was loaded just before it.
void fence() {
  ++depth;
  if (is_sanitized() && last_loaded) __tsan_acquire(const_cast<void*>(last_loaded));
}

void count_read(uintptr_t address) {
  std::string_view kind = memory_kind(reinterpret_cast<void*>(address));
  if (kind == "registered" || kind == "pinned") ++statistics.host_reads;
  if (kind.starts_with("imported")) ++statistics.peer_reads;
}

// Every process of a job passes the same file, and the same new period, from 1.
GPU_DOUBLE_EXPORT void gpu_double_count_costs(const char* path, int new_period) {
  if (!records) {
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    constexpr size_t kBytes = kRecords * sizeof *records;
    if (ftruncate(file, kBytes) != 0) violation("cannot keep costs in %s", path);
    records = static_cast<std::atomic<Record>*>(
        mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    close(file);
  }
  statistics.serial_fences = statistics.host_reads = statistics.peer_reads = 0;
  statistics.polls = statistics.cached_polls = statistics.most_blocks = 0;
  period = new_period;
}

}  // namespace gpu_double::ordering
