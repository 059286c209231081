// Completion queues, and the host progress that reclaims software requests.
#include <cstdio>

#include "objects.hpp"

namespace cxi_model {
namespace {

ssize_t read(fid_cq* handle, void* buffer, size_t count) {
  auto& queue = as<CompletionQueue>(handle);
  HostCall call(*queue.domain);
  if (model().held) return -FI_EAGAIN;
  for (Endpoint* endpoint : queue.domain->endpoints) {
    if (endpoint->tx_queue == &queue || endpoint->rx_queue == &queue) progress(*endpoint);
  }
  auto& entries = queue.entries;
  if (entries.empty()) return -FI_EAGAIN;
  if (entries.front().status != Status::kOk) return -FI_EAVAIL;
  size_t done = 0;
  for (; done < count && !entries.empty() && entries.front().status == Status::kOk; ++done) {
    // The smaller formats are prefixes of this one.
    fi_cq_tagged_entry entry{entries.front().context, entries.front().flags, 0, nullptr, 0, 0};
    std::memcpy(static_cast<char*>(buffer) + done * queue.entry_size, &entry, queue.entry_size);
    entries.pop_front();
  }
  return static_cast<ssize_t>(done);
}

ssize_t read_error(fid_cq* handle, fi_cq_err_entry* error, uint64_t) {
  auto& queue = as<CompletionQueue>(handle);
  HostCall call(*queue.domain);
  if (queue.entries.empty() || queue.entries.front().status == Status::kOk) return -FI_EAGAIN;
  auto entry = queue.entries.front();
  queue.entries.pop_front();
  // Later headers append fields, which the caller may not have.
  std::memset(error, 0, offsetof(fi_cq_err_entry, err_data));
  error->err_data_size = 0;
  error->op_context = entry.context;
  error->flags = entry.flags;
  error->prov_errno = static_cast<int>(entry.status);
  // The real provider tells only these two apart (cxip_cq.c).
  error->err = entry.status == Status::kUnreachable ? FI_EHOSTUNREACH
               : entry.status == Status::kWrongVni  ? FI_ENOTCONN
                                                    : FI_EIO;
  return 1;
}

const char* describe(fid_cq*, int code, const void*, char* buffer, size_t length) {
  static constexpr const char* kTexts[] = {"OK",
                                           "UNDELIVERABLE",
                                           "VNI_NOT_FOUND",
                                           "ENTRY_NOT_FOUND",
                                           "access out of bounds, misaligned or not permitted",
                                           "injected error"};
  const char* text = static_cast<size_t>(code) < std::size(kTexts) ? kTexts[code] : "unknown";
  if (buffer) std::snprintf(buffer, length, "%s", text);
  return text;
}

int close_queue(fid* handle) {
  auto& queue = as<CompletionQueue>(handle);
  HostCall call(*queue.domain);
  if (queue.bindings) return -FI_EBUSY;  // cxip_cq.c
  --queue.domain->children;
  delete &queue;
  return 0;
}

size_t entry_size(fi_cq_format format) {
  switch (format) {
    case FI_CQ_FORMAT_MSG:
      return sizeof(fi_cq_msg_entry);
    case FI_CQ_FORMAT_DATA:
      return sizeof(fi_cq_data_entry);
    case FI_CQ_FORMAT_TAGGED:
      return sizeof(fi_cq_tagged_entry);
    default:
      return sizeof(fi_cq_entry);
  }
}

}  // namespace

// Errors are always reported, successes only with FI_COMPLETION (cxip_rma.c, cxip_atomic.c).
void progress(Endpoint& endpoint) {
  for (Operation* operation : endpoint.finished) {
    if (operation->status != Status::kOk || operation->flags & FI_COMPLETION) {
      uint64_t flags = (operation->kind == Kind::kWrite ? FI_RMA : FI_ATOMIC) |
                       (operation->kind == Kind::kFetchAtomic ? FI_READ : FI_WRITE);
      endpoint.tx_queue->entries.push_back({operation->context, flags, operation->status});
    }
    retire(operation);
  }
  endpoint.finished.clear();
}

void retire(Operation* operation) {
  if (operation->retained) --operation->retained->requests;
  if (operation->has_request) {
    --operation->endpoint->requests;
    model().statistics.requests.add(-1);
  }
  delete operation;
}

int open_completion_queue(fid_domain* handle, fi_cq_attr* attr, fid_cq** opened, void* context) {
  if (attr && attr->wait_obj != FI_WAIT_NONE && attr->wait_obj != FI_WAIT_UNSPEC &&
      attr->wait_obj != FI_WAIT_FD) {
    return -FI_ENOSYS;  // cxip_cq.c
  }
  auto& domain = as<Domain>(handle);
  HostCall call(domain);
  auto& queue = *new CompletionQueue{};
  queue.fid = {FI_CLASS_CQ, context,
               table_of<fi_ops>([](fi_ops& ops) { ops.close = close_queue; })};
  queue.ops = table_of<fi_ops_cq>([](fi_ops_cq& ops) {
    ops.read = read;
    ops.readerr = read_error;
    ops.strerror = describe;
  });
  queue.domain = &domain;
  queue.entry_size = entry_size(attr ? attr->format : FI_CQ_FORMAT_CONTEXT);
  ++domain.children;
  *opened = &queue;
  return 0;
}

}  // namespace cxi_model
