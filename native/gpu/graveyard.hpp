// Freeing GPU memory, unmapping it or unloading code may wait for the whole device. Behind a stream
// that waits for a peer, that is a deadlock, and garbage collection could trigger it at any time.
// So all such work comes here, and is done when no stream of ours can be blocked.
#pragma once

#include <functional>

namespace ms::gpu {

class Occupant {
 public:
  // Both without calling the driver. The second is for work that we are not told of.
  [[nodiscard]] virtual bool may_block() const = 0;
  [[nodiscard]] virtual bool may_block_unseen() const = 0;

 protected:
  ~Occupant() = default;
};

void add_occupant(const Occupant* occupant);
void remove_occupant(const Occupant* occupant);

// `clean_up` is run, and then dropped with all that it holds, by a sweep that finds it ready.
void defer(std::function<void()> clean_up, std::function<bool()> is_ready = {});

// Call holding no lock. Only a caller that is waiting for the GPU anyway risks unseen work.
void sweep(bool is_waiting_anyway = false) noexcept;

}  // namespace ms::gpu
