// Freeing GPU memory, unmapping it or unloading code may wait for the whole device. Behind a stream
// that waits for a peer, that is a deadlock, and garbage collection could trigger it at any time.
// So all such work comes here, and is done when no stream of ours can be blocked.
#pragma once

#include <functional>

namespace ms::gpu {

class Occupant {
 public:
  // Without calling the driver.
  [[nodiscard]] virtual bool may_block() const = 0;

 protected:
  ~Occupant() = default;
};

void add_occupant(const Occupant* occupant);
void remove_occupant(const Occupant* occupant);

// `clean_up` is run, and then dropped with all that it holds, by a sweep that finds it ready.
void defer(std::function<void()> clean_up, std::function<bool()> is_ready = {});

// Call holding no lock.
void sweep() noexcept;

}  // namespace ms::gpu
