// Accepting work from the host, deferred or plain: what is refused and what each kind costs.
#include <thread>

#include "nic.hpp"
#include "objects.hpp"
#include "pool.hpp"

namespace cxi_model {
namespace {

constexpr uint64_t kCommonFlags = FI_MORE | FI_COMPLETION | FI_TRANSMIT_COMPLETE | kFlushFlags;

Counter* counter_of(fid_cntr* handle) { return static_cast<Counter*>(handle); }

int describe_target(Operation& operation, fid_ep* handle, fi_addr_t peer, uint64_t key,
                    uint64_t offset) {
  auto& endpoint = as<Endpoint>(handle);
  if (!endpoint.enabled) violation("work on an endpoint that is not enabled", "cxip_txc.c");
  if (key == FI_KEY_NOTAVAIL) {
    violation("key read before its region was enabled", "cxip_mr.c");
  }
  if (!(key & kKeyProvider) && key > UINT32_MAX) return -FI_EKEYREJECTED;  // cxip_mr.c
  auto found = endpoint.av->addresses.find(peer);
  if (found == endpoint.av->addresses.end()) {
    violation("address is not in the address vector", "cxip_av.c");
  }
  operation.endpoint = &endpoint;
  operation.peer = found->second;
  operation.key = key;
  operation.offset = offset;
  return 0;
}

// cxip_dom.c, cxip_rma.c
int describe_write(Operation& operation, fid_ep* handle, const fi_msg_rma& message) {
  if (!message.msg_iov || message.iov_count > 1 || !message.rma_iov || message.rma_iov_count != 1) {
    return -FI_EINVAL;
  }
  if (message.iov_count) {
    operation.source = message.msg_iov->iov_base;
    operation.length = message.msg_iov->iov_len;
  }
  if (operation.length && !operation.source) return -FI_EINVAL;
  if (operation.length > as<Endpoint>(handle).domain->largest_write) return -FI_EMSGSIZE;
  // The request tracks the source's registration, which an empty write does not need.
  operation.has_request = operation.length || operation.flags & FI_COMPLETION;
  operation.context = operation.has_request ? message.context : handle->fid.context;
  if (operation.has_request) operation.retained = operation.changes;
  return describe_target(operation, handle, message.addr, message.rma_iov->key,
                         message.rma_iov->addr);
}

bool is_one_element(const fi_ioc* vector, size_t count) {
  return count == 1 && vector && vector->count == 1 && vector->addr;
}

// cxip_atomic.c
int describe_atomic(Operation& operation, fid_ep* handle, const fi_msg_atomic& message) {
  if (!is_one_element(message.msg_iov, message.iov_count) || message.rma_iov_count != 1 ||
      !message.rma_iov || message.rma_iov->count != 1) {
    return -FI_EINVAL;
  }
  if (message.datatype != FI_UINT64 || (message.op != FI_SUM && message.op != FI_ATOMIC_WRITE)) {
    return -FI_ENOSYS;  // Not modelled.
  }
  operation.source = message.msg_iov->addr;
  operation.length = sizeof(uint64_t);
  operation.swap = message.op == FI_ATOMIC_WRITE;
  if (operation.swap) std::memcpy(&operation.value, operation.source, sizeof operation.value);
  operation.has_request = true;
  operation.context = operation.flags & FI_COMPLETION ? message.context : handle->fid.context;
  if (int error = describe_target(operation, handle, message.addr, message.rma_iov->key,
                                  message.rma_iov->addr)) {
    return error;
  }

  // The request points at the endpoint's counter even when another one does the counting.
  const Endpoint& endpoint = *operation.endpoint;
  bool fetches = operation.kind == Kind::kFetchAtomic;
  bool flushed_fetch = fetches && operation.flags & kFlushFlags;
  bool events =
      operation.key & kKeyProvider ? operation.key & kKeyEvents : endpoint.caps & FI_RMA_EVENT;
  if (flushed_fetch && events) return -FI_EINVAL;
  if (operation.changes || flushed_fetch) {
    operation.retained = fetches ? endpoint.read_counter : endpoint.write_counter;
    if (!operation.retained) {
      violation(fetches ? "fetching atomic dereferences the endpoint's missing FI_READ counter"
                        : "atomic dereferences the endpoint's missing FI_WRITE counter",
                "cxip_atomic.c");
    }
  }
  // The check for room in the command queue is inverted, so this is refused unless the
  // queue is nearly full (cxip_dom.c).
  if (flushed_fetch) return -FI_EAGAIN;
  return 0;
}

int describe_deferred(Operation& operation, const fi_deferred_work& work) {
  operation.deferred = true;
  operation.changes = counter_of(work.completion_cntr);
  switch (work.op_type) {
    case FI_OP_WRITE:
      operation.kind = Kind::kWrite;
      operation.flags = work.op.rma->flags;
      return describe_write(operation, work.op.rma->ep, work.op.rma->msg);
    case FI_OP_ATOMIC:
      operation.kind = Kind::kAtomic;
      operation.flags = work.op.atomic->flags;
      return describe_atomic(operation, work.op.atomic->ep, work.op.atomic->msg);
    case FI_OP_FETCH_ATOMIC: {
      const auto& atomic = *work.op.fetch_atomic;
      if (!is_one_element(atomic.fetch.msg_iov, atomic.fetch.iov_count)) return -FI_EINVAL;
      operation.kind = Kind::kFetchAtomic;
      operation.flags = atomic.flags;
      operation.result = atomic.fetch.msg_iov->addr;
      return describe_atomic(operation, atomic.ep, atomic.msg);
    }
    case FI_OP_CNTR_ADD:
    case FI_OP_CNTR_SET:
      if (!work.op.cntr || !work.op.cntr->cntr || work.completion_cntr) {
        return -FI_EINVAL;  // cxip_dom.c
      }
      operation.kind = work.op_type == FI_OP_CNTR_ADD ? Kind::kCounterAdd : Kind::kCounterSet;
      operation.changes = counter_of(work.op.cntr->cntr);
      operation.value = work.op.cntr->value;
      return 0;
    default:
      return -FI_ENOSYS;  // Not modelled.
  }
}

// Scavenger has no class of its own in the hardware (cxip_cmdq.c).
uint32_t hardware_class(uint32_t traffic_class) {
  return traffic_class == FI_TC_SCAVENGER ? uint32_t{FI_TC_BEST_EFFORT} : traffic_class;
}

// cxip_txc.c
bool lacks_request(const Operation& operation) {
  if (!operation.has_request || operation.endpoint->requests < operation.endpoint->tx_size) {
    return false;
  }
  ++model().statistics.again;
  return true;
}

// Deferred work ignores descriptors (cxip_dom.c).
bool pin_buffers(Operation& operation) {
  if (!operation.endpoint || !operation.length) return true;
  Domain& domain = *operation.endpoint->domain;
  if (operation.result) operation.pinned_result = pin(domain, operation.result, operation.length);
  operation.pinned_source = pin(domain, operation.source, operation.length);
  return operation.pinned_source && (operation.pinned_result || !operation.result);
}

Operation* admit(const Operation& operation) {
  if (operation.changes) ++operation.changes->writers;
  if (operation.retained) ++operation.retained->requests;
  if (operation.endpoint) ++operation.endpoint->unfinished;
  if (operation.has_request) {
    ++operation.endpoint->requests;
    model().statistics.requests.add(1);
  }
  return new Operation(operation);
}

void admit_armed(Counter& trigger, uint64_t threshold, const Operation& operation) {
  ++model().statistics.queued[static_cast<int>(operation.kind)];
  model().statistics.slots.add(1);
  arm(trigger, threshold, admit(operation));
}

template <class Describe>
ssize_t post(fid_ep* handle, Kind kind, uint64_t flags, Describe describe) {
  auto& endpoint = as<Endpoint>(handle);
  HostCall call(*endpoint.domain);
  if (flags & ~kCommonFlags) return -FI_ENOSYS;  // Not modelled.
  Operation operation{.kind = kind};
  operation.flags = endpoint.selective ? flags : flags | FI_COMPLETION;
  operation.changes = endpoint.write_counter;
  if (int error = describe(operation)) return error;
  if (lacks_request(operation)) return -FI_EAGAIN;
  if (!pin_buffers(operation)) return -FI_EFAULT;
  ++model().statistics.plain;
  hand_to_nic(admit(operation));
  return 0;
}

ssize_t write_message(fid_ep* handle, const fi_msg_rma* message, uint64_t flags) {
  return post(handle, Kind::kWrite, flags,
              [&](Operation& operation) { return describe_write(operation, handle, *message); });
}

ssize_t write(fid_ep* handle, const void* source, size_t length, void*, fi_addr_t peer,
              uint64_t offset, uint64_t key, void* context) {
  iovec local{const_cast<void*>(source), length};
  fi_rma_iov remote{offset, length, key};
  fi_msg_rma message{&local, nullptr, 1, peer, &remote, 1, context, 0};
  return write_message(handle, &message, as<Endpoint>(handle).op_flags);
}

ssize_t atomic_message(fid_ep* handle, const fi_msg_atomic* message, uint64_t flags) {
  return post(handle, Kind::kAtomic, flags,
              [&](Operation& operation) { return describe_atomic(operation, handle, *message); });
}

ssize_t atomic(fid_ep* handle, const void* operand, size_t count, void*, fi_addr_t peer,
               uint64_t offset, uint64_t key, fi_datatype type, fi_op op, void* context) {
  fi_ioc local{const_cast<void*>(operand), count};
  fi_rma_ioc remote{offset, 1, key};
  fi_msg_atomic message{&local, nullptr, 1, peer, &remote, 1, type, op, context, 0};
  return atomic_message(handle, &message, as<Endpoint>(handle).op_flags);
}

}  // namespace

int queue_work(Domain& domain, fi_deferred_work* work) {
  HostCall call(domain);
  model().released.wait(call.lock, [] { return !model().held; });
  if (!work->triggering_cntr) return -FI_EINVAL;
  Counter& trigger = *counter_of(work->triggering_cntr);
  Operation operation{};
  if (int error = describe_deferred(operation, *work)) return error;
  Endpoint* endpoint = operation.endpoint;
  if (trigger.domain != &domain || (operation.changes && operation.changes->domain != &domain) ||
      (endpoint && endpoint->domain != &domain)) {
    violation("work mixes objects of different domains", "cxip_dom.c, inferred");
  }
  if (work->threshold > kSuccessMax) {
    violation("threshold is wider than a counter's 48 bits", "fi_cxi_ext.h, inferred");
  }
  if (lacks_request(operation)) return -FI_EAGAIN;
  if (!pin_buffers(operation)) return -FI_EFAULT;
  // FI_FENCE, FI_INJECT and a class other than the domain's are refused (cxip_dom.c).
  if (operation.flags & ~(kCommonFlags | kWriteBackFlag)) return -FI_EINVAL;
  if (endpoint && hardware_class(endpoint->traffic_class) != hardware_class(domain.traffic_class)) {
    return -FI_EINVAL;
  }

  // One entry whatever the kind, completion counter or completion level (cxip_dom.c).
  bool writes_back = operation.flags & kWriteBackFlag;
  if (!pool::take(domain.nic, pool::kSlots, 1 + writes_back, domain.depth)) {
    if (domain.limit_slots) return -FI_ENOSPC;
    violation("more work armed than the NIC has trigger entries", "fi_cxi.7.md");
  }
  admit_armed(trigger, work->threshold, operation);
  if (writes_back) {
    admit_armed(trigger, work->threshold + 1,
                {.kind = Kind::kWriteBack, .deferred = true, .changes = &trigger});
  }
  return 0;
}

// Cancels everything armed in the domain, silently, then sleeps and progresses (cxip_dom.c).
int flush_work(Domain& domain) {
  HostCall call(domain);
  ++model().statistics.flushes;
  for (Counter* counter : domain.counters) {
    for (auto [threshold, operation] : counter->armed) {
      free_slot(*operation);
      if (operation->changes) --operation->changes->writers;
      if (operation->endpoint) --operation->endpoint->unfinished;
      retire(operation);
    }
    counter->armed.clear();
  }
  call.lock.unlock();
  std::this_thread::sleep_for(std::chrono::milliseconds(setting("CXI_MODEL_FLUSH_MS", 1000)));
  call.lock.lock();
  // A shortened sleep must still outlast the work in flight.
  wait_for_nic(call.lock, std::chrono::seconds(1), [&] {
    return std::ranges::none_of(domain.endpoints, &Endpoint::unfinished) &&
           std::ranges::none_of(domain.counters, &Counter::writers);
  });
  for (Endpoint* endpoint : domain.endpoints) progress(*endpoint);
  return 0;
}

fi_ops_rma* rma_table() {
  return table_of<fi_ops_rma>([](fi_ops_rma& ops) {
    ops.write = write;
    ops.writemsg = write_message;
  });
}

fi_ops_atomic* atomic_table() {
  return table_of<fi_ops_atomic>([](fi_ops_atomic& ops) {
    ops.write = atomic;
    ops.writemsg = atomic_message;
  });
}

}  // namespace cxi_model
