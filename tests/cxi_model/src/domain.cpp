// The domain: one process's use of one NIC.
#include <cstdlib>

#include "nic.hpp"
#include "objects.hpp"
#include "pool.hpp"

namespace cxi_model {
namespace {

constexpr int kSlotsKeptBack = 8;  // cxip_dom.c

// The launcher's VNI applies only to a NIC for which it also names a service; other NICs fall
// back on a default service, if the site has one (cxip_nic.c). Zero means none.
uint16_t find_vni(int nic) {
  auto vnis = list_setting("SLINGSHOT_VNIS");
  auto devices = list_setting("SLINGSHOT_DEVICES");
  size_t place = std::ranges::find(devices, "cxi" + std::to_string(nic)) - devices.begin();
  if (!vnis.empty() && place < devices.size() && place < list_setting("SLINGSHOT_SVC_IDS").size()) {
    return static_cast<uint16_t>(std::atoi(vnis[0].c_str()));
  }
  return static_cast<uint16_t>(setting("CXI_MODEL_DEFAULT_VNI", 1));
}

int close_domain(fid* handle) {
  std::lock_guard lock(model().mutex);
  auto& domain = as<Domain>(handle);
  if (domain.children) return -FI_EBUSY;  // cxip_dom.c
  // The driver keeps a closed counter charged to the job until now (cass_ct.c, cass_lni.c).
  pool::give(domain.nic, pool::kCounters, domain.charged_counters);
  model().statistics.domains.add(-1);
  delete &domain;
  return 0;
}

int control_domain(fid* handle, int command, void* argument) {
  auto& domain = as<Domain>(handle);
  if (command == FI_FLUSH_WORK) return flush_work(domain);
  if (!argument) return -FI_EINVAL;
  if (command == FI_QUEUE_WORK) return queue_work(domain, &as<fi_deferred_work>(argument));
  HostCall call(domain);
  if (command == kSetKeyCache && domain.provider_keys) {
    domain.key_cache = as<bool>(argument);
  } else if (command == kGetKeyCache) {
    as<bool>(argument) = domain.key_cache;
  } else {
    return -FI_EINVAL;  // FI_CANCEL_WORK too (cxip_dom.c).
  }
  return 0;
}

int get_depth(fid* handle, size_t* depth) {
  if (handle->fclass != FI_CLASS_DOMAIN) return -FI_EINVAL;
  // A negative int widens to a huge size, as in cxip_dom.c.
  *depth = static_cast<size_t>(as<Domain>(handle).depth);
  return 0;
}

int open_domain_extension(fid* handle, const char* name, uint64_t, void** table, void*) {
  constexpr auto no = [] { return -FI_ENOSYS; };
  static DomainExtension extension{{no, no, no, no}, get_depth, {no, no}};
  for (char version = '1'; version <= as<Domain>(handle).version->newest_domain_ops; ++version) {
    if (name == std::string("dom_ops_v") + version) {
      *table = &extension;
      return 0;
    }
  }
  return -FI_EINVAL;
}

}  // namespace

int open_domain(fid_fabric*, fi_info* info, fid_domain** opened, void* context) {
  if (!info->src_addr || !info->nic) return -FI_EINVAL;
  if (info->domain_attr->auth_key) give_up("auth_key is not modelled");
  int nic = as<Address>(info->src_addr).nic;
  uint16_t vni = find_vni(nic);
  if (!vni) return -FI_ENOSYS;  // cxip_info.c
  uint32_t traffic_class = info->domain_attr->tclass;
  if (traffic_class == FI_TC_UNSPEC) traffic_class = FI_TC_BEST_EFFORT;
  if (traffic_class < FI_TC_LABEL || traffic_class > FI_TC_SCAVENGER) return -FI_EINVAL;

  auto& domain = *new Domain{};
  domain.fid = {FI_CLASS_DOMAIN, context, table_of<fi_ops>([](fi_ops& ops) {
                  ops.close = close_domain;
                  ops.control = control_domain;
                  ops.ops_open = open_domain_extension;
                })};
  domain.ops = table_of<fi_ops_domain>([](fi_ops_domain& ops) {
    ops.av_open = open_address_vector;
    ops.cq_open = open_completion_queue;
    ops.cntr_open = open_counter;
    ops.endpoint = open_endpoint;
  });
  domain.mr = region_table();
  domain.nic = nic;
  domain.version = &version();
  domain.cache_limit = setting("FI_MR_CACHE_MAX_COUNT", version().cache_entries);
  domain.vni = vni;
  domain.traffic_class = traffic_class;
  domain.depth = static_cast<int>(setting("CXI_MODEL_TLES", 2048)) - kSlotsKeptBack;
  domain.counter_limit = static_cast<int>(setting("CXI_MODEL_COUNTERS", 2047));
  domain.largest_write = largest_write();
  domain.provider_keys = info->domain_attr->mr_mode & FI_MR_PROV_KEY;
  domain.key_cache = switch_setting("FI_CXI_PROV_KEY_CACHE", true);
  domain.hmem = info->caps & FI_HMEM;
  domain.limit_slots = switch_setting("FI_CXI_ENABLE_TRIG_OP_LIMIT", false);
  domain.relaxed = std::ranges::count(list_setting("FI_CXI_MR_TARGET_ORDERING"), "relaxed");
  domain.unlocked = info->domain_attr->threading == FI_THREAD_DOMAIN;

  std::lock_guard lock(model().mutex);
  start_nic();
  auto& statistics = model().statistics;
  statistics.domains.add(1);
  statistics.nic = nic;
  statistics.vni = vni;
  statistics.traffic_class = traffic_class;
  *opened = &domain;
  return 0;
}

}  // namespace cxi_model
