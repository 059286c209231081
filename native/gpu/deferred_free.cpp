#include "gpu/deferred_free.hpp"

#include <algorithm>
#include <list>
#include <mutex>
#include <vector>

#include "base/error.hpp"
#include "base/lifetime.hpp"

namespace ms::gpu {
namespace {

struct DeferredFree {
  std::function<void()> clean_up;
  std::function<bool()> is_ready;
};

struct DeferredFrees {
  std::mutex mutex;
  std::vector<const BlockingStream*> streams;
  std::list<DeferredFree> pending;
};

std::list<DeferredFree> take_ready(bool is_waiting_anyway) {
  DeferredFrees& frees = immortal<DeferredFrees>();
  const std::scoped_lock lock(frees.mutex);
  std::list<DeferredFree> ready;
  const auto may_block = [&](const BlockingStream* stream) {
    return stream->may_block() || (!is_waiting_anyway && stream->may_block_unseen());
  };
  if (std::ranges::any_of(frees.streams, may_block)) return ready;
  for (auto next = frees.pending.begin(); next != frees.pending.end();) {
    const auto entry = next++;
    if (!entry->is_ready || entry->is_ready()) ready.splice(ready.end(), frees.pending, entry);
  }
  return ready;
}

}  // namespace

void add_blocking_stream(const BlockingStream* stream) {
  const std::scoped_lock lock(immortal<DeferredFrees>().mutex);
  immortal<DeferredFrees>().streams.push_back(stream);
}

void remove_blocking_stream(const BlockingStream* stream) {
  const std::scoped_lock lock(immortal<DeferredFrees>().mutex);
  std::erase(immortal<DeferredFrees>().streams, stream);
}

void defer_free(std::function<void()> clean_up, std::function<bool()> is_ready) {
  const std::scoped_lock lock(immortal<DeferredFrees>().mutex);
  immortal<DeferredFrees>().pending.push_back({std::move(clean_up), std::move(is_ready)});
}

void run_deferred_frees(bool is_waiting_anyway) noexcept {
  // One clean-up may defer another.
  for (auto ready = take_ready(is_waiting_anyway); !ready.empty();
       ready = take_ready(is_waiting_anyway)) {
    for (; !ready.empty(); ready.pop_front()) {
      try {
        ready.front().clean_up();
      } catch (const Error&) {
        continue;  // The device has failed, and its queue reports that.
      }
    }
  }
}

}  // namespace ms::gpu
