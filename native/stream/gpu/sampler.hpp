// Traces a GPU stream from the host, under the monitor's lock. The kernel counts each request's
// starts, waits and finishes in mapped memory, and a change is stamped with the time it is seen.
#pragma once

#include <map>

#include "stream/gpu/image.hpp"
#include "trace/track.hpp"

namespace ms::gpu {

class Sampler : NonCopyable {
 public:
  explicit Sampler(trace::Track& track) : track_(track) {}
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
  const Image* awaited_ = nullptr;  // the trace shows a launch's waits one at a time
};

}  // namespace ms::gpu
