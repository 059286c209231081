// Freeing GPU memory, unmapping it or unloading code may wait for the whole device. Behind a stream
// that waits for a peer, that is a deadlock, and garbage collection could trigger it at any time.
// So all such work comes here, and is done when no stream of ours can be blocked.
#pragma once

#include <functional>

namespace ms::gpu {

// A stream of ours, which may be waiting for a peer.
class BlockingStream {
 public:
  // Both without calling the driver. The second is for work that we are not told of.
  [[nodiscard]] virtual bool may_block() const = 0;
  [[nodiscard]] virtual bool may_block_unseen() const = 0;

 protected:
  ~BlockingStream() = default;
};

void add_blocking_stream(const BlockingStream* stream);
void remove_blocking_stream(const BlockingStream* stream);

// Once it is ready, `clean_up` is run, and then dropped with all that it holds.
void defer_free(std::function<void()> clean_up, std::function<bool()> is_ready = {});

// Call holding no lock. Only a caller that is waiting for the GPU anyway risks unseen work.
void run_deferred_frees(bool is_waiting_anyway = false) noexcept;

}  // namespace ms::gpu
