// One libfabric endpoint and its domain, reduced to the few things that the protocol does.
// Nothing here is thread-safe.
#pragma once

#include <rdma/fi_trigger.h>

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>

#include "base/pages.hpp"
#include "base/place.hpp"
#include "base/wire.hpp"
#include "transport/lane.hpp"
#include "transport/ofi/library.hpp"
#include "transport/ofi/provider.hpp"

namespace ms::ofi {

class Endpoint;

class Counter {
 public:
  Counter(Endpoint& endpoint, Owned<fid_cntr> counter);
  Counter(const Counter&) = delete;
  Counter& operator=(const Counter&) = delete;
  ~Counter();

  [[nodiscard]] fid_cntr* get() const { return counter_.get(); }

  // Gives the lane the memory of a signal that adds one to the counter.
  Signal doorbell(Lane& lane);

  // Without a card: passes on the rings since the last call.
  void relay();

 private:
  Endpoint& endpoint_;
  Owned<fid_cntr> counter_;
  std::optional<FlagPage<std::uint64_t>> rings_;
  std::uint64_t relayed_ = 0;
};

// When a piece of work fires.
struct Threshold {
  const Counter* counter = nullptr;
  std::uint64_t count = 0;
};

// A place in a peer's registered memory.
struct Remote {
  fi_addr_t peer = FI_ADDR_UNSPEC;
  std::uint64_t key = 0;
  std::uint64_t offset = 0;
};

// Names a channel's work to the provider, which may report on it after the channel has gone. So
// these are recycled, and never freed.
struct Receipt {
  fi_deferred_work write{};
  fi_deferred_work atomic{};
  std::optional<Error> error;
};

class Endpoint {
 public:
  Endpoint(const Provider& provider, const ms_fabric_options& options);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;

  [[nodiscard]] const Provider& provider() const { return provider_; }
  [[nodiscard]] const Bytes& name() const { return name_; }
  [[nodiscard]] std::size_t trigger_slots() const { return trigger_slots_; }
  [[nodiscard]] std::size_t largest_write() const;

  fi_addr_t peer(const Bytes& name);
  std::shared_ptr<Counter> open_counter();

  // Lets peers write `memory`, until the result is dropped. `counter` counts their operations.
  Owned<fid_mr> expose(std::span<std::byte> memory, Place place, std::uint64_t access,
                       const Counter* counter);

  Receipt* take_receipt();
  void return_receipt(Receipt* receipt);

  // Both return false if the provider has no room just now. A write counts on `delivered` when
  // the peer's memory shows it. An increment adds one, and can fetch the value that it replaced.
  bool arm_write(Receipt& receipt, Threshold when, std::span<std::byte> data, Remote target,
                 const Counter& delivered);
  bool arm_increment(Receipt& receipt, Threshold when, Remote target, std::uint64_t* old_value);

  // Frees the provider's records of finished work, and files errors with their receipts.
  // Returns whether anything had happened.
  bool progress();

  // Cancels all armed work, which takes a second. Returns false if the provider cannot.
  bool flush();

  // Closes the endpoint, so that the provider is done with everything that its work refers to.
  void stop() { endpoint_.reset(); }

 private:
  friend class Counter;

  bool arm(fi_deferred_work& work, Threshold when);
  bool read_error();

  const Provider& provider_;
  int ranks_on_nic_;
  std::size_t open_counters_ = 0;
  std::set<Counter*> software_counters_;
  unsigned polls_ = 0;
  std::uint64_t one_ = 1;  // every increment's operand; not constant, as older CXI pins it writable
  std::deque<Receipt> receipts_;
  std::deque<Receipt*> free_receipts_;
  std::map<const void*, Receipt*> receipt_of_context_;

  // In the order that they are opened, so that they close in the reverse.
  Owned<fi_info> info_;
  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
  Owned<fid_av> peers_;
  Owned<fid_cq> completions_;
  std::shared_ptr<Counter> sink_;  // for completions that nobody needs to count
  Owned<fid_ep> endpoint_;

  Bytes name_;
  std::size_t trigger_slots_ = 0;
  std::map<Bytes, fi_addr_t> addresses_;
  std::uint64_t last_key_ = 1000;  // CXI keeps the low keys for a scarcer kind of region
};

}  // namespace ms::ofi
