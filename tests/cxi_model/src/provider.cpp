// What libfabric loads: fi_getinfo and the fabric.
#include <rdma/providers/fi_prov.h>
#include <strings.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "objects.hpp"

namespace cxi_model {
namespace {

constexpr uint64_t kDirections = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr uint64_t kAlways = FI_LOCAL_COMM | FI_REMOTE_COMM | FI_TRIGGER;
constexpr uint64_t kCaps =
    FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_HMEM | FI_FENCE | kDirections | kAlways;
constexpr uint64_t kOrder = FI_ORDER_SAS | FI_ORDER_WAW | FI_ORDER_RMA_WAW | FI_ORDER_RMA_RAR |
                            FI_ORDER_ATOMIC_WAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_RAW |
                            FI_ORDER_ATOMIC_RAR;  // cxip.h
constexpr int kNeededMrMode = FI_MR_ENDPOINT | FI_MR_ALLOCATED;
constexpr size_t kMaxTxSize = 16384;  // cxip.h

// libfabric frees these, and a newer one reads fields that older headers lack.
template <class T>
T* allocate() {
  return static_cast<T*>(std::calloc(1, sizeof(T) + 256));
}

fid_nic* make_nic(const char* name, fi_pci_attr pci) {
  auto* nic = allocate<fid_nic>();
  nic->fid.fclass = FI_CLASS_NIC;
  nic->fid.ops = table_of<fi_ops>([](fi_ops& ops) {
    ops.close = [](fid* handle) {
      auto& nic = as<fid_nic>(handle);
      std::free(nic.device_attr->name);
      std::free(nic.device_attr);
      std::free(nic.bus_attr);
      std::free(nic.link_attr);
      std::free(&nic);
      return 0;
    };
    ops.control = [](fid* handle, int command, void* copy) {
      if (command != FI_DUP) return -FI_ENOSYS;
      auto& nic = as<fid_nic>(handle);
      as<fid_nic*>(copy) = make_nic(nic.device_attr->name, nic.bus_attr->attr.pci);
      return 0;
    };
    ops.tostr = nullptr;
  });
  nic->device_attr = allocate<fi_device_attr>();
  nic->device_attr->name = strdup(name);
  nic->bus_attr = allocate<fi_bus_attr>();
  nic->bus_attr->bus_type = FI_BUS_PCI;
  nic->bus_attr->attr.pci = pci;
  nic->link_attr = allocate<fi_link_attr>();
  nic->link_attr->state = FI_LINK_UP;
  return nic;
}

fi_pci_attr pci_address(size_t nic) {
  fi_pci_attr pci{0, static_cast<uint8_t>(0x21 + 0x10 * nic), 0, 0};
  auto listed = list_setting("CXI_MODEL_PCI");
  if (nic < listed.size() && std::sscanf(listed[nic].c_str(), "%hx:%hhx:%hhx.%hhx", &pci.domain_id,
                                         &pci.bus_id, &pci.device_id, &pci.function_id) != 4) {
    give_up("CXI_MODEL_PCI must list addresses such as 0000:c1:00.0");
  }
  return pci;
}

// A filter with a malformed name is ignored as a whole (cxip_info.c, cxip_if.c).
bool passes_device_filter(const std::string& name) {
  auto wanted = list_setting("FI_CXI_DEVICE_NAME");
  unsigned index;
  for (const auto& item : wanted) {
    if (std::sscanf(item.c_str(), "cxi%u", &index) != 1) return true;
  }
  return wanted.empty() || std::ranges::count(wanted, name);
}

// MPI libraries survey all providers, some for RMA alone, so answer only when asked by name.
bool asked_by_name(const fi_info* hints) {
  return hints && hints->fabric_attr && hints->fabric_attr->prov_name &&
         !strcasecmp(hints->fabric_attr->prov_name, "cxi");
}

// util_attr.c checks the hints against the attributes in cxip_info.c.
bool satisfiable(const fi_info& hints) {
  if (hints.caps & ~kCaps) return false;
  if (!hints.ep_attr || !hints.tx_attr) {
    violation("hints without ep_attr or tx_attr are dereferenced", "cxip_info.c");
  }
  if (hints.ep_attr->type != FI_EP_UNSPEC && hints.ep_attr->type != FI_EP_RDM) return false;
  if (hints.ep_attr->max_msg_size > largest_write()) return false;
  const auto& tx = *hints.tx_attr;
  if (tx.size > kMaxTxSize || tx.iov_limit > 1 || tx.rma_iov_limit > 1) return false;
  if (tx.msg_order & ~kOrder) return false;
  if (!hints.domain_attr) return true;
  const auto& domain = *hints.domain_attr;
  if (domain.data_progress == FI_PROGRESS_AUTO) return false;
  // FI_MR_ENDPOINT alone is let through for old applications (cxip_info.c).
  return domain.mr_mode == 0 || domain.mr_mode == FI_MR_ENDPOINT ||
         (domain.mr_mode & kNeededMrMode) == kNeededMrMode;
}

// The traffic classes stay unspecified: nothing copies them from the hints (util_attr.c,
// cxip_info.c).
fi_info* describe(int nic, const std::string& name, const fi_info& hints) {
  auto* info = allocate<fi_info>();
  info->caps = (hints.caps ? hints.caps : kCaps) | kAlways;
  if (!(info->caps & kDirections)) info->caps |= kDirections;
  info->addr_format = FI_ADDR_CXI;
  auto* source = allocate<Address>();
  source->nic = static_cast<uint16_t>(nic);
  info->src_addr = source;
  info->src_addrlen = sizeof *source;
  info->nic = make_nic(name.c_str(), pci_address(nic));

  auto& tx = *(info->tx_attr = allocate<fi_tx_attr>());
  tx.caps = info->caps & ~(FI_REMOTE_READ | FI_REMOTE_WRITE | FI_RMA_EVENT);
  tx.op_flags = hints.tx_attr->op_flags;
  tx.msg_order = hints.tx_attr->msg_order;
  tx.size = limit_tx_size(hints.tx_attr->size ? hints.tx_attr->size : version().default_tx_size);
  tx.iov_limit = tx.rma_iov_limit = 1;

  auto& rx = *(info->rx_attr = allocate<fi_rx_attr>());
  rx.caps = info->caps & ~(FI_READ | FI_WRITE | FI_FENCE);
  rx.msg_order = kOrder;
  rx.size = version().default_tx_size;
  rx.iov_limit = 1;

  auto& endpoint = *(info->ep_attr = allocate<fi_ep_attr>());
  endpoint.type = FI_EP_RDM;
  endpoint.protocol = FI_PROTO_CXI;
  endpoint.max_msg_size = largest_write();
  endpoint.max_order_waw_size = SIZE_MAX;
  endpoint.tx_ctx_cnt = endpoint.rx_ctx_cnt = 1;

  const fi_domain_attr wanted = hints.domain_attr ? *hints.domain_attr : fi_domain_attr{};
  auto& domain = *(info->domain_attr = allocate<fi_domain_attr>());
  domain.name = strdup(name.c_str());
  domain.threading = wanted.threading ? wanted.threading : FI_THREAD_SAFE;
  domain.control_progress = domain.data_progress = FI_PROGRESS_MANUAL;
  domain.resource_mgmt = FI_RM_ENABLED;
  domain.av_type = wanted.av_type;
  domain.mr_mode = kNeededMrMode | (wanted.mr_mode & FI_MR_PROV_KEY);
  domain.mr_key_size = domain.mr_mode & FI_MR_PROV_KEY ? 8 : 4;
  domain.mr_iov_limit = 1;
  domain.caps = FI_LOCAL_COMM | FI_REMOTE_COMM;
  // Constants that say nothing about the real limits (cxip_info.c).
  domain.cq_cnt = 32;
  domain.ep_cnt = 128;
  domain.cntr_cnt = 16;
  domain.mr_cnt = 100;

  info->fabric_attr = allocate<fi_fabric_attr>();
  info->fabric_attr->name = strdup("cxi");
  return info;
}

int get_info(uint32_t, const char*, const char*, uint64_t, const fi_info* hints, fi_info** list) {
  *list = nullptr;
  if (!asked_by_name(hints) || !satisfiable(*hints)) return -FI_ENODATA;
  const char* only = hints->domain_attr ? hints->domain_attr->name : nullptr;
  fi_info** end = list;
  for (int nic = 0; nic < nic_count(); ++nic) {
    std::string name = "cxi" + std::to_string(nic);
    if (!passes_device_filter(name) || (only && name != only)) continue;
    *end = describe(nic, name, *hints);
    end = &(*end)->next;
  }
  return *list ? 0 : -FI_ENODATA;
}

int open_fabric(fi_fabric_attr*, fid_fabric** opened, void* context) {
  auto* fabric = *opened = new fid_fabric{};
  fabric->fid = {FI_CLASS_FABRIC, context, table_of<fi_ops>([](fi_ops& ops) {
                   ops.close = [](fid* handle) {
                     delete &as<fid_fabric>(handle);
                     return 0;
                   };
                 })};
  fabric->ops = table_of<fi_ops_fabric>([](fi_ops_fabric& ops) { ops.domain = open_domain; });
  return 0;
}

// Lets the NIC send the replies for whatever the exiting application has already seen. The wait is
// bounded because an exit from a signal handler or a forked child may find the mutex stuck.
void clean_up() {
  for (int tries = 0; tries < 1000; ++tries) {
    if (std::unique_lock lock{model().mutex, std::try_to_lock}) return;
    usleep(1000);
  }
}

}  // namespace

CXI_MODEL_EXPORT fi_provider* fi_prov_ini() {
  // libfabric skips a provider older than the version asked for, so claim every 2.x.
  static fi_provider provider{FI_VERSION(0, 1), FI_VERSION(2, 99), {},      "cxi",
                              get_info,         open_fabric,       clean_up};
  return &provider;
}

}  // namespace cxi_model
