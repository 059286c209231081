// The libfabric objects of the model. One mutex, Model::mutex, guards all of them.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_trigger.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>

#include "abi.hpp"
#include "support.hpp"
#include "version.hpp"

namespace cxi_model {

using Clock = std::chrono::steady_clock;

struct Counter;
struct Endpoint;
struct Region;

// Eight bytes, like the real address (cxip.h).
struct Address {
  uint32_t process;
  uint16_t endpoint;
  uint16_t nic;
};

// Properties that a provider key carries to the initiator (cxip.h, cxip_mr.c).
inline constexpr uint64_t kKeyProvider = 1ULL << 63, kKeyCached = 1ULL << 62,
                          kKeyEvents = 1ULL << 61;

enum class Kind : uint8_t { kWrite, kAtomic, kFetchAtomic, kCounterAdd, kCounterSet, kWriteBack };

enum class Status : uint8_t { kOk, kUnreachable, kWrongVni, kNoRegion, kRefused, kInjected };

struct PinnedPages {
  uintptr_t begin, end;
};
using Pinned = std::shared_ptr<PinnedPages>;

struct Operation {
  Kind kind;
  bool deferred = false;
  bool has_request = false;  // Counts against the endpoint's tx size until the host progresses.
  bool swap = false;         // FI_ATOMIC_WRITE rather than FI_SUM.
  Status status = Status::kOk;
  uint64_t flags = 0;
  void* context = nullptr;
  Endpoint* endpoint = nullptr;
  Counter* changes = nullptr;   // The completion counter, or the subject of a counter operation.
  Counter* retained = nullptr;  // The counter that the software request points at.
  Address peer{};
  uint64_t key = 0, offset = 0, length = 0;
  uint64_t value = 0;  // A counter operation's amount, or a swap's operand as it was when queued.
  const void* source = nullptr;
  void* result = nullptr;
  Pinned pinned_source{}, pinned_result{};
};

struct Domain : fid_domain {
  int nic;
  uint16_t vni;
  uint32_t traffic_class;
  const Version* version;
  int depth, counter_limit;
  int charged_counters = 0;  // Closed ones too.
  int portals = 0;
  std::list<Pinned> cache;  // The latest first.
  size_t cache_limit;
  uint64_t largest_write;
  bool provider_keys, key_cache, hmem, limit_slots, relaxed, unlocked;
  std::atomic<int> callers{0};
  int children = 0;
  std::set<Counter*> counters;
  std::set<Endpoint*> endpoints;
  std::set<uint64_t> client_keys;
};

struct Counter : fid_cntr {
  Domain* domain;
  uint64_t success = 0, errors = 0;
  std::multimap<uint64_t, Operation*> armed;  // By threshold; ties keep their order.
  int bindings = 0;                           // Regions and endpoints bound to it.
  int writers = 0;                            // Unfinished operations that will change it.
  int requests = 0;                           // Software requests that point at it.
  void* write_back = nullptr;
  void* doorbell = nullptr;

  struct Snapshot {
    uint64_t success = 0, errors = 0;
    Clock::time_point due{};
  };
  Snapshot shown;  // What a read that does not wait finds.
  std::optional<Snapshot> on_its_way;
};

struct AddressVector : fid_av {
  Domain* domain;
  std::map<fi_addr_t, Address> addresses;
  fi_addr_t next = 0;
  int bindings = 0;
};

struct CompletionQueue : fid_cq {
  struct Entry {
    void* context;
    uint64_t flags;
    Status status;
  };
  Domain* domain;
  size_t entry_size;
  std::deque<Entry> entries;
  int bindings = 0;
};

struct Endpoint : fid_ep {
  Domain* domain;
  uint16_t id = 0;
  uint64_t caps, op_flags, order;
  uint32_t traffic_class;
  size_t tx_size;
  bool enabled = false, selective = false;
  AddressVector* av = nullptr;
  CompletionQueue *tx_queue = nullptr, *rx_queue = nullptr;
  Counter *write_counter = nullptr, *read_counter = nullptr;
  int bindings = 0;
  size_t requests = 0;
  size_t unfinished = 0;             // Armed or in flight.
  std::vector<Operation*> finished;  // Done on the NIC, not yet seen by the host.
  std::unordered_map<uint64_t, Region*> regions;
};

struct Region : fid_mr {
  Domain* domain;
  char* base;
  size_t length;
  uint64_t access;
  bool events, enabled = false;
  bool has_portal = false;
  bool needs_gpu_flush = false;
  Pinned pinned;
  Endpoint* endpoint = nullptr;
  Counter* counter = nullptr;
};

struct Gauge {
  int64_t now = 0, peak = 0;
  void add(int64_t change) { peak = std::max(peak, now += change); }
};

struct Statistics {
  int64_t doorbells = 0, plain = 0, bytes_written = 0, errors = 0, again = 0, flushes = 0;
  int64_t pins = 0, counter_reads = 0;
  int64_t queued[6] = {};  // By Kind.
  int64_t nic = -1, traffic_class = -1, vni = -1;
  Gauge slots, requests, counters, regions, exposed_bytes, portals, endpoints, domains;
};

struct Model {
  std::mutex mutex;
  std::condition_variable released;
  bool held = false;
  unsigned failing_kinds = 0;  // A bit for each Kind.
  int64_t failing_in = 0;
  bool fails_on_arrival = false;
  std::unordered_map<uint16_t, Endpoint*> endpoints;
  Statistics statistics;
};

// Never destroyed: the NIC thread runs until the process ends.
inline Model& model() {
  static auto* state = new Model;
  return *state;
}

// Holds the mutex for one call from the application.
class HostCall {
 public:
  explicit HostCall(Domain& domain) : domain_(domain) {
    if (domain.callers++ && domain.unlocked) {
      violation("two threads are inside an FI_THREAD_DOMAIN domain", "cxip_dom.c");
    }
    lock = std::unique_lock(model().mutex);
  }
  ~HostCall() { --domain_.callers; }

  std::unique_lock<std::mutex> lock;

 private:
  Domain& domain_;
};

// Every object starts with its libfabric handle.
template <class Object>
Object& as(void* handle) {
  return *static_cast<Object*>(handle);
}

// Entry points, each in the file named after its object.
int open_domain(fid_fabric*, fi_info*, fid_domain**, void*);
int open_counter(fid_domain*, fi_cntr_attr*, fid_cntr**, void*);
int open_address_vector(fid_domain*, fi_av_attr*, fid_av**, void*);
int open_completion_queue(fid_domain*, fi_cq_attr*, fid_cq**, void*);
int open_endpoint(fid_domain*, fi_info*, fid_ep**, void*);
fi_ops_mr* region_table();

// counter.cpp. These move work whose threshold is met to the NIC.
void count(Counter&, uint64_t success, uint64_t errors);
void set_success(Counter&, uint64_t value);
void set_errors(Counter&, uint64_t value);
void reset_soon(Counter&, void (*set)(Counter&, uint64_t));
void arm(Counter&, uint64_t threshold, Operation*);
void write_back(const Counter&);

// cache.cpp. The first gives null if the memory cannot be pinned.
Pinned pin(Domain&, const void* address, size_t length);
bool gpu_orders_writes(int device);

// doorbell.cpp
void* map_doorbell(Counter&);
void unmap_doorbell(void* page);

// completion_queue.cpp
void progress(Endpoint&);
void retire(Operation*);

// work.cpp
int queue_work(Domain&, fi_deferred_work*);
int flush_work(Domain&);
fi_ops_rma* rma_table();
fi_ops_atomic* atomic_table();

}  // namespace cxi_model
