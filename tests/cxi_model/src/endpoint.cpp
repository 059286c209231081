// Endpoints. The refusals are those of cxip_ep.c.
#include <rdma/fi_tagged.h>

#include "nic.hpp"
#include "objects.hpp"
#include "pool.hpp"

namespace cxi_model {
namespace {

// Fills the chosen places, unless one of them is taken.
template <class Object>
int attach(Endpoint& endpoint, Object& object, Object** first, Object** second) {
  if (object.domain != endpoint.domain || (first && *first) || (second && *second)) {
    return -FI_EINVAL;
  }
  for (Object** place : {first, second}) {
    if (!place) continue;
    *place = &object;
    ++object.bindings;
  }
  return 0;
}

int bind_endpoint(fid* handle, fid* other, uint64_t flags) {
  auto& endpoint = as<Endpoint>(handle);
  HostCall call(*endpoint.domain);
  switch (other->fclass) {
    case FI_CLASS_AV:
      return attach<AddressVector>(endpoint, as<AddressVector>(other), &endpoint.av, nullptr);
    case FI_CLASS_CQ:
      if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) return -FI_EINVAL;
      if (flags & FI_TRANSMIT) endpoint.selective = flags & FI_SELECTIVE_COMPLETION;
      return attach(endpoint, as<CompletionQueue>(other),
                    flags & FI_TRANSMIT ? &endpoint.tx_queue : nullptr,
                    flags & FI_RECV ? &endpoint.rx_queue : nullptr);
    case FI_CLASS_CNTR:
      return attach(endpoint, as<Counter>(other),
                    flags & FI_WRITE ? &endpoint.write_counter : nullptr,
                    flags & FI_READ ? &endpoint.read_counter : nullptr);
    default:
      return -FI_EINVAL;
  }
}

int control_endpoint(fid* handle, int command, void*) {
  if (command != FI_ENABLE) return -FI_ENOSYS;
  auto& endpoint = as<Endpoint>(handle);
  HostCall call(*endpoint.domain);
  if (endpoint.enabled) return 0;
  if (!endpoint.av) return -FI_ENOAV;
  if (!endpoint.tx_queue) return -FI_ENOCQ;  // cxip_txc.c
  static uint16_t last_id;
  do {
    endpoint.id = ++last_id;
  } while (!model().endpoints.emplace(endpoint.id, &endpoint).second);
  endpoint.enabled = true;
  endpoint.rma = rma_table();
  endpoint.atomic = atomic_table();
  return 0;
}

int get_name(fid* handle, void* name, size_t* length) {
  auto& endpoint = as<Endpoint>(handle);
  HostCall call(*endpoint.domain);
  if (!endpoint.enabled) return -FI_EOPBADSTATE;
  Address address{pool::process(), endpoint.id, static_cast<uint16_t>(endpoint.domain->nic)};
  size_t room = std::min(*length, sizeof address);
  if (room) std::memcpy(name, &address, room);
  *length = sizeof address;
  return room == sizeof address ? 0 : -FI_ETOOSMALL;
}

int close_endpoint(fid* handle) {
  auto& endpoint = as<Endpoint>(handle);
  Domain& domain = *endpoint.domain;
  HostCall call(domain);
  if (endpoint.bindings) return -FI_EBUSY;
  // The real close waits three seconds, then asserts or frees what the NIC still uses.
  if (!wait_for_nic(call.lock, std::chrono::seconds(3), [&] { return !endpoint.unfinished; })) {
    violation("endpoint closed with work armed or in flight", "cxip_txc.c");
  }
  for (Operation* operation : endpoint.finished) retire(operation);
  auto detach = [](auto*... objects) { ((objects ? --objects->bindings : 0), ...); };
  detach(endpoint.av, endpoint.tx_queue, endpoint.rx_queue, endpoint.write_counter,
         endpoint.read_counter);
  if (endpoint.enabled) model().endpoints.erase(endpoint.id);
  model().statistics.endpoints.add(-1);
  domain.endpoints.erase(&endpoint);
  --domain.children;
  delete &endpoint;
  return 0;
}

}  // namespace

int open_endpoint(fid_domain* handle, fi_info* info, fid_ep** opened, void* context) {
  auto& domain = as<Domain>(handle);
  if (!info || !info->ep_attr || !info->tx_attr || !info->rx_attr) return -FI_EINVAL;
  if (info->src_addr && as<Address>(info->src_addr).nic != domain.nic) return -FI_EINVAL;
  if (info->tx_attr->size > 16384) return -FI_EINVAL;
  uint32_t traffic_class = info->tx_attr->tclass;
  if (traffic_class == FI_TC_UNSPEC) traffic_class = domain.traffic_class;
  if (traffic_class < FI_TC_LABEL || traffic_class > FI_TC_SCAVENGER) return -FI_EINVAL;

  HostCall call(domain);
  auto& endpoint = *new Endpoint{};
  endpoint.fid = {FI_CLASS_EP, context, table_of<fi_ops>([](fi_ops& ops) {
                    ops.close = close_endpoint;
                    ops.bind = bind_endpoint;
                    ops.control = control_endpoint;
                  })};
  endpoint.cm = table_of<fi_ops_cm>([](fi_ops_cm& ops) { ops.getname = get_name; });
  endpoint.ops = table_of<fi_ops_ep>([](auto&) {});
  endpoint.msg = table_of<fi_ops_msg>([](auto&) {});
  endpoint.tagged = table_of<fi_ops_tagged>([](auto&) {});
  endpoint.rma = table_of<fi_ops_rma>([](auto&) {});
  endpoint.atomic = table_of<fi_ops_atomic>([](auto&) {});
  endpoint.domain = &domain;
  endpoint.caps = info->caps;
  endpoint.op_flags = info->tx_attr->op_flags;
  endpoint.order = info->tx_attr->msg_order;
  endpoint.traffic_class = traffic_class;
  endpoint.tx_size = limit_tx_size(info->tx_attr->size);
  domain.endpoints.insert(&endpoint);
  ++domain.children;
  model().statistics.endpoints.add(1);
  *opened = &endpoint;
  return 0;
}

}  // namespace cxi_model
