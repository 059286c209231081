// One libfabric endpoint and its domain, with the few calls that ports need. Not thread-safe.
#pragma once

#include <rdma/fi_trigger.h>

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>

#include "base/place.hpp"
#include "base/wire.hpp"
#include "transport/ofi/library.hpp"
#include "transport/ofi/ofi.hpp"
#include "transport/ofi/provider.hpp"

namespace ms::ofi {

// Deferred work fires when `counter` reaches `count`.
struct Threshold {
  fid_cntr* counter = nullptr;
  std::uint64_t count = 0;
};

// A place in a peer's registered memory.
struct Remote {
  fi_addr_t peer = FI_ADDR_UNSPEC;
  std::uint64_t key = 0;
  std::uint64_t offset = 0;
};

// Holds the contexts of a port's deferred work. The provider may report a completion after the port
// has gone, so receipts are recycled and never freed.
struct WorkContexts {
  struct Work {
    fi_deferred_work description{};
    std::size_t unreported = 0;  // items armed or in flight; only a real NIC reports them
  };

  // Each kind of work has its own description, as sockets keeps the completion counter there.
  Work write;
  Work remote_add;
  Work local_add;
  std::optional<Error> error;
};

// Looks up one of a provider's NICs, by the name of its domain. nics.cpp defines it.
Owned<fi_info> describe_nic(const Provider& provider, std::string_view name);

class Endpoint : NonCopyable {
 public:
  Endpoint(const Provider& provider, const FabricOptions& options);

  [[nodiscard]] const Provider& provider() const { return provider_; }
  [[nodiscard]] const Bytes& name() const { return name_; }
  // The number of trigger slots for all the processes on the NIC together.
  [[nodiscard]] std::size_t trigger_slots() const { return provider_.trigger_slots(domain_.get()); }
  [[nodiscard]] std::size_t capacity() const;  // in items of deferred work
  [[nodiscard]] std::size_t largest_write() const;

  fi_addr_t peer(const Bytes& name);
  Owned<fid_cntr> open_counter();  // Returns null if the provider refuses.

  // Registers `memory` for peers to write, until the result is dropped. `counter` counts writes.
  Owned<fid_mr> expose(std::span<std::byte> memory, Place place, std::uint64_t access,
                       fid_cntr* counter);
  // Keeps `memory` in the provider's registration cache, where deferred work looks its buffers up.
  Owned<fid_mr> pin(std::span<std::byte> memory, Place place, std::uint64_t access);

  WorkContexts* take_receipt();
  void return_receipt(WorkContexts* receipt);

  // Both return false if the provider has no room just now. A write increments `delivered` when the
  // peer's memory shows it, or when it has failed. arm_add() adds 1 or 2, and fetches the previous
  // value into `old_value` if that is given.
  bool arm_write(WorkContexts::Work& work, Threshold when, std::span<std::byte> data, Place place,
                 Remote target, fid_cntr* delivered);
  bool arm_add(WorkContexts::Work& work, Threshold when, Remote target, std::size_t amount,
               std::uint64_t* old_value = nullptr);

  // Drains the completion queue into the receipts, which also lets the provider free finished work.
  // Returns whether there was any completion.
  bool progress();

  // Cancels all armed work, which takes a second. Returns false if the provider cannot.
  bool flush();

  // Closes the endpoint, so that the provider is done with everything that its work refers to.
  void stop() { endpoint_.reset(); }

 private:
  // CXI gives each key below 100 a scarce portal, which then serves the next region with that key.
  static constexpr std::uint32_t kFirstKey = 1000;

  bool arm(WorkContexts::Work& work, Threshold when);
  WorkContexts* note_completion(const void* context);
  bool read_error();

  const Provider& provider_;
  std::array<std::uint64_t, 2> operands_{1, 2};  // Not const: older CXI pins them as writable.
  std::deque<WorkContexts> receipts_;
  std::deque<WorkContexts*> free_receipts_;
  std::unordered_map<const void*, std::pair<WorkContexts*, WorkContexts::Work*>> owner_of_context_;

  // These are declared in the order that they are opened, so that they close in reverse.
  Owned<fi_info> info_;
  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
  Owned<fid_av> peers_;
  Owned<fid_cq> completions_;
  Owned<fid_cntr> sink_;  // for completions that nobody needs to count
  Owned<fid_mr> pinned_operands_;
  Owned<fid_ep> endpoint_;

  Bytes name_;
  std::map<Bytes, fi_addr_t> addresses_;
  std::uint32_t next_key_ = kFirstKey;
};

}  // namespace ms::ofi
