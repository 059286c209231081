// A pool of libfabric counters. Neither the pool nor dropping a Counter is thread-safe.
#pragma once

#include <memory>
#include <set>
#include <vector>

#include "transport/lane.hpp"
#include "transport/ofi/budget.hpp"
#include "transport/ofi/endpoint.hpp"

namespace ms::ofi {

// Drop a counter only when no work triggers on it or completes to it, and no region is bound to it.
using Counter = std::shared_ptr<fid_cntr>;

// Returns the counter's doorbell, where a store of 1 adds 1, and lists its page in the lane.
Signal doorbell_of(const Provider& provider, const Counter& counter, Lane& lane);

// The NIC charges a closed counter to the job until the domain closes, so the pool reuses them.
class CounterPool : NonCopyable {
 public:
  CounterPool(Endpoint& endpoint, const Budget& budget) : endpoint_(endpoint), budget_(budget) {}

  Counter take();  // Returns a counter that reads zero, or throws if none is left.

  // When many items fire at once, the sockets provider leaves some behind until their counter is
  // touched again. Call this at every poll; it touches all the counters now and then.
  void nudge();

 private:
  using Counters = std::vector<Owned<fid_cntr>>;

  Owned<fid_cntr> open();
  void zero_used();
  static bool set_all(const Counters& counters, std::uint64_t value);

  Endpoint& endpoint_;
  const Budget& budget_;
  std::set<fid_cntr*> taken_;
  Counters used_;
  Counters zeroed_;
  unsigned polls_ = 0;
};

}  // namespace ms::ofi
