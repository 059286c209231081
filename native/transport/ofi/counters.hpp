// Not thread-safe, and neither is dropping a counter.
#pragma once

#include <memory>
#include <set>
#include <vector>

#include "transport/lane.hpp"
#include "transport/ofi/budget.hpp"
#include "transport/ofi/endpoint.hpp"

namespace ms::ofi {

// Drop it only when no work waits for it or counts on it, and no region is bound to it.
using Counter = std::shared_ptr<fid_cntr>;

// Gives the lane the page of the counter's doorbell, to which a store of 1 adds 1.
Signal doorbell_of(const Provider& provider, const Counter& counter, Lane& lane);

// A card charges a closed counter to the job until the domain closes, so ours are used again.
class CounterPool {
 public:
  CounterPool(Endpoint& endpoint, const Budget& budget) : endpoint_(endpoint), budget_(budget) {}
  CounterPool(const CounterPool&) = delete;
  CounterPool& operator=(const CounterPool&) = delete;

  // It reads zero. Throws if there is none to be had.
  Counter take();

  // sockets leaves work behind when many items fire at once, until their counter is touched again.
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
