// Defers freeing GPU memory, unmapping it and unloading code until no stream of ours can be
// blocked. Those calls may wait for the whole device, which deadlocks if a stream is waiting for a
// peer, and garbage collection could make them at any time. Any thread may call these functions.
#pragma once

#include <functional>

namespace ms::gpu {

class BlockingStream {
 public:
  // Neither may call the driver. Unseen work is a user's graph, whose launches we are not told of.
  [[nodiscard]] virtual bool may_block() const = 0;
  [[nodiscard]] virtual bool may_block_unseen() const = 0;

 protected:
  ~BlockingStream() = default;
};

void add_blocking_stream(const BlockingStream* stream);
void remove_blocking_stream(const BlockingStream* stream);

// Queues `clean_up`, to be run and then destroyed once `is_ready`, if given, returns true.
void defer_free(std::function<void()> clean_up, std::function<bool()> is_ready = {});

// Call this with no lock held. Only a caller that waits for the GPU anyway ignores unseen work.
void run_deferred_frees(bool is_waiting_anyway = false) noexcept;

}  // namespace ms::gpu
