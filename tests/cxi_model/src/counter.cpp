// Counters and the work armed on them.
#include <utility>

#include "nic.hpp"
#include "objects.hpp"
#include "pool.hpp"

namespace cxi_model {
namespace {

// Errors count toward the threshold, and work leaves in threshold order (fi_trigger.3.md).
void release_due_work(Counter& counter) {
  auto& armed = counter.armed;
  while (!armed.empty() && armed.begin()->first <= counter.success + counter.errors) {
    hand_to_nic(armed.begin()->second);
    armed.erase(armed.begin());
  }
}

// How long a write-back takes, and a reset.
std::chrono::microseconds latency() {
  return std::chrono::microseconds(setting("CXI_MODEL_COUNTER_US", 100));
}

// Older releases ask for a write-back, unless one is on its way, and do not wait (cxip_cntr.c).
Counter::Snapshot snapshot_for_read(Counter& counter) {
  Counter::Snapshot present{counter.success, counter.errors, Clock::now() + latency()};
  if (!counter.domain->version->reads_are_stale) return present;
  if (counter.on_its_way && counter.on_its_way->due <= Clock::now()) {
    counter.shown = *std::exchange(counter.on_its_way, std::nullopt);
  }
  if (!counter.on_its_way) counter.on_its_way = present;
  return counter.shown;
}

// A read progresses only the endpoints bound to the counter, and only while a request points at
// it (cxip_cntr.c).
template <uint64_t Counter::Snapshot::* field>
uint64_t read(fid_cntr* handle) {
  auto& counter = as<Counter>(handle);
  HostCall call(*counter.domain);
  if (counter.requests && !model().held) {
    for (Endpoint* endpoint : counter.domain->endpoints) {
      if (endpoint->write_counter == &counter || endpoint->read_counter == &counter) {
        progress(*endpoint);
      }
    }
  }
  write_back(counter);
  ++model().statistics.counter_reads;
  return snapshot_for_read(counter).*field;
}

void add_success(Counter& counter, uint64_t value) { count(counter, value, 0); }
void add_errors(Counter& counter, uint64_t value) { count(counter, 0, value); }

// Zero goes by the doorbell, and any other value through the queue that work takes (cxip_cntr.c).
template <void (*set)(Counter&, uint64_t)>
void assign(Counter& counter, uint64_t value) {
  value ? set(counter, value) : reset_soon(counter, set);
}

template <void (*change)(Counter&, uint64_t), uint64_t largest>
int modify(fid_cntr* handle, uint64_t value) {
  if (value > largest) return -FI_EINVAL;  // cxip_cntr.c
  auto& counter = as<Counter>(handle);
  HostCall call(*counter.domain);
  change(counter, value);
  return 0;
}

// Only bindings hold a reference, so the real close succeeds in the other cases and leaves the
// NIC or a request pointing at a freed counter.
int close_counter(fid* handle) {
  auto& counter = as<Counter>(handle);
  Domain& domain = *counter.domain;
  HostCall call(domain);
  if (counter.bindings) return -FI_EBUSY;
  if (!counter.armed.empty()) {
    violation("counter closed with work armed on it", "cxip_cntr.c, inferred");
  }
  if (counter.writers) {
    violation("counter closed before the work that changes it finished", "cxip_cntr.c, inferred");
  }
  if (counter.requests) {
    violation("completion counter closed before fi_cq_read reclaimed its request", "cxip_rma.c");
  }
  if (counter.doorbell) unmap_doorbell(counter.doorbell);
  cancel_timers(&counter);
  model().statistics.counters.add(-1);
  domain.counters.erase(&counter);
  --domain.children;
  delete &counter;
  return 0;
}

int set_write_back(fid* handle, void* buffer, size_t length) {
  if (!buffer || length < 8 || reinterpret_cast<uintptr_t>(buffer) % 8) return -FI_EINVAL;
  auto& counter = as<Counter>(handle);
  HostCall call(*counter.domain);
  counter.write_back = buffer;
  write_back(counter);
  return 0;
}

int get_doorbell(fid* handle, void** address, size_t* length) {
  auto& counter = as<Counter>(handle);
  HostCall call(*counter.domain);
  if (!counter.doorbell) counter.doorbell = map_doorbell(counter);
  *address = counter.doorbell;
  *length = 8;  // The size of the pointer, not of the page (cxip_cntr.c).
  return 0;
}

int open_counter_extension(fid*, const char* name, uint64_t, void** table, void*) {
  static CounterExtension extension{set_write_back, get_doorbell};
  if (std::strcmp(name, "cxi_counter_ops")) return -FI_EINVAL;
  *table = &extension;
  return 0;
}

}  // namespace

// The widths are from fi_cxi_ext.h; that they wrap is inferred. Increments write nothing back.
void count(Counter& counter, uint64_t success, uint64_t errors) {
  counter.success = (counter.success + success) & kSuccessMax;
  counter.errors = (counter.errors + errors) & kErrorMax;
  release_due_work(counter);
}

void set_success(Counter& counter, uint64_t value) {
  counter.success = value;
  if (!value) write_back(counter);  // A reset does (cxip_cntr.c).
  release_due_work(counter);
}

void set_errors(Counter& counter, uint64_t value) {
  counter.errors = value;
  if (!value) write_back(counter);
  release_due_work(counter);
}

void reset_soon(Counter& counter, void (*set)(Counter&, uint64_t)) {
  later(latency(), &counter, [&counter, set] { set(counter, 0); });
}

void arm(Counter& counter, uint64_t threshold, Operation* operation) {
  counter.armed.emplace(threshold, operation);
  release_due_work(counter);
}

void write_back(const Counter& counter) {
  if (!counter.write_back) return;
  std::atomic_ref(as<uint64_t>(counter.write_back))
      .store(counter.success | counter.errors << 48 | 1ULL << 63);
}

int open_counter(fid_domain* handle, fi_cntr_attr* attr, fid_cntr** opened, void* context) {
  if (attr && (attr->events != FI_CNTR_EVENTS_COMP || attr->flags ||
               (attr->wait_obj != FI_WAIT_NONE && attr->wait_obj != FI_WAIT_UNSPEC &&
                attr->wait_obj != FI_WAIT_YIELD))) {
    return -FI_ENOSYS;  // cxip_cntr.c
  }
  auto& domain = as<Domain>(handle);
  HostCall call(domain);
  if (!pool::take(domain.nic, pool::kCounters, 1, domain.counter_limit)) {
    return -FI_EDOMAIN;  // cxip_cntr.c
  }
  ++domain.charged_counters;
  auto& counter = *new Counter{};
  counter.fid = {FI_CLASS_CNTR, context, table_of<fi_ops>([](fi_ops& ops) {
                   ops.close = close_counter;
                   ops.ops_open = open_counter_extension;
                 })};
  counter.ops = table_of<fi_ops_cntr>([](fi_ops_cntr& ops) {
    ops.read = read<&Counter::Snapshot::success>;
    ops.readerr = read<&Counter::Snapshot::errors>;
    ops.add = modify<add_success, kSuccessMax>;
    ops.set = modify<assign<set_success>, kSuccessMax>;
    ops.adderr = modify<add_errors, kErrorMax>;
    ops.seterr = modify<assign<set_errors>, kErrorMax>;
  });
  counter.domain = &domain;
  domain.counters.insert(&counter);
  ++domain.children;
  model().statistics.counters.add(1);
  *opened = &counter;
  return 0;
}

}  // namespace cxi_model
