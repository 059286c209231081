#pragma once

#include <map>
#include <memory>

#include "stream/gpu/image.hpp"
#include "trace/track.hpp"

namespace ms::gpu {

// Traces a GPU's stream from the host. The kernel counts each request's starts, waits and finishes
// in mapped memory, and a change gets the time at which it is seen. The monitor's lock guards it.
class Sampler {
 public:
  explicit Sampler(trace::Track& track) : track_(track) {}
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;
  ~Sampler() { track_.abandon(); }

  void adopt(const Image& image);
  void release(const Image& image);
  void sample();
  void blame(int peer, Duration idle) { track_.blame(peer, idle); }

 private:
  struct Seen {
    std::uint64_t step = 0;
    trace::Slot span = trace::kNoSlot;
  };

  void sample(const Image& image, Seen& seen);
  void end(const Image& image, Seen& seen, bool is_finished);

  trace::Track& track_;
  std::map<const Image*, Seen> images_;
  const Image* awaited_ = nullptr;  // a launch waits for several, and they are shown in turn
};

}  // namespace ms::gpu
