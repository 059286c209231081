// Memory regions. The refusals are those of cxip_mr.c.
#include <sys/mman.h>
#include <unistd.h>

#include "nic.hpp"
#include "objects.hpp"

namespace cxi_model {
namespace {

constexpr uint64_t kRemote = FI_REMOTE_READ | FI_REMOTE_WRITE;

bool is_mapped(const iovec& memory) {
  size_t lead = reinterpret_cast<uintptr_t>(memory.iov_base) % getpagesize();
  return msync(static_cast<char*>(memory.iov_base) - lead, lead + memory.iov_len, MS_ASYNC) == 0;
}

int bind_region(fid* handle, fid* other, uint64_t flags) {
  auto& region = as<Region>(handle);
  HostCall call(*region.domain);
  if (region.enabled) return -FI_EINVAL;
  if (other->fclass == FI_CLASS_CNTR) {
    auto& counter = as<Counter>(other);
    if (counter.domain != region.domain || region.counter || !(flags & FI_REMOTE_WRITE)) {
      return -FI_EINVAL;
    }
    region.counter = &counter;
    ++counter.bindings;
    return 0;
  }
  if (other->fclass != FI_CLASS_EP) return -FI_EINVAL;
  auto& endpoint = as<Endpoint>(other);
  if (endpoint.domain != region.domain || region.endpoint || !endpoint.enabled) return -FI_EINVAL;
  if (region.events && !(endpoint.caps & FI_RMA_EVENT)) return -FI_EINVAL;
  region.endpoint = &endpoint;
  ++endpoint.bindings;
  return 0;
}

// A region that needs no events gets a cached key, which is in effect a raw address.
uint64_t make_key(const Region& region) {
  static uint64_t issued;
  uint64_t key = kKeyProvider | ++issued;
  if (region.counter || region.events) return key | kKeyEvents;
  return region.domain->key_cache && region.length ? key | kKeyCached : key;
}

// The provider numbers its own keys, and favours the scarce kind (cxip_dom.c, up to 2.4).
bool takes_portal(const Region& region) {
  constexpr int kOptimized = 100;
  if (!region.domain->provider_keys) return region.key < kOptimized;
  return region.domain->portals < kOptimized;
}

int control_region(fid* handle, int command, void*) {
  auto& region = as<Region>(handle);
  HostCall call(*region.domain);
  if (command != FI_ENABLE || !region.endpoint) return -FI_EINVAL;
  if (region.enabled || !(region.access & kRemote)) return 0;
  if (region.domain->provider_keys) region.key = make_key(region);
  region.enabled = true;
  region.has_portal = takes_portal(region);
  region.domain->portals += region.has_portal;
  model().statistics.portals.add(region.has_portal);
  region.endpoint->regions[region.key] = &region;
  model().statistics.exposed_bytes.add(region.length);
  return 0;
}

int close_region(fid* handle) {
  auto& region = as<Region>(handle);
  Domain& domain = *region.domain;
  HostCall call(domain);
  if (region.enabled) {
    land_writes_to(region);
    domain.portals -= region.has_portal;
    model().statistics.portals.add(-region.has_portal);
    region.endpoint->regions.erase(region.key);
    model().statistics.exposed_bytes.add(-static_cast<int64_t>(region.length));
  }
  if (region.endpoint) --region.endpoint->bindings;
  if (region.counter) --region.counter->bindings;
  domain.client_keys.erase(region.key);
  --domain.children;
  model().statistics.regions.add(-1);
  delete &region;
  return 0;
}

int register_with_attributes(fid* handle, const fi_mr_attr* attr, uint64_t flags, fid_mr** opened) {
  if (!attr || !attr->iov_count) return -FI_EINVAL;
  if (attr->iov_count > 1) return -FI_ENOSYS;
  auto& domain = as<Domain>(handle);
  HostCall call(domain);
  const iovec& memory = attr->mr_iov[0];
  // Without FI_HMEM, device memory is pinned as if it were host memory, which fails
  // (cxip_iomm.c; the code is inferred).
  if (attr->iface != FI_HMEM_SYSTEM && !domain.hmem) return -FI_EFAULT;
  if (memory.iov_len && !is_mapped(memory)) return -FI_EFAULT;
  Pinned pinned;
  if (memory.iov_len && !(pinned = pin(domain, memory.iov_base, memory.iov_len))) return -FI_EFAULT;
  uint64_t key = FI_KEY_NOTAVAIL;
  if (!domain.provider_keys && attr->access & kRemote) {
    key = attr->requested_key;
    if (key > UINT32_MAX) return -FI_EKEYREJECTED;
    if (!domain.client_keys.insert(key).second) return -FI_ENOKEY;
  }

  auto& region = *new Region{};
  region.fid = {FI_CLASS_MR, attr->context, table_of<fi_ops>([](fi_ops& ops) {
                  ops.close = close_region;
                  ops.bind = bind_region;
                  ops.control = control_region;
                })};
  region.mem_desc = &region;
  region.key = key;
  region.pinned = pinned;
  region.needs_gpu_flush = attr->iface == FI_HMEM_CUDA && !gpu_orders_writes(attr->device.cuda);
  region.domain = &domain;
  region.base = static_cast<char*>(memory.iov_base);
  region.length = memory.iov_len;
  region.access = attr->access;
  region.events = flags & FI_RMA_EVENT;
  ++domain.children;
  model().statistics.regions.add(1);
  *opened = &region;
  return 0;
}

int register_vector(fid* handle, const iovec* memory, size_t count, uint64_t access, uint64_t,
                    uint64_t key, uint64_t flags, fid_mr** opened, void* context) {
  fi_mr_attr attr{};
  attr.mr_iov = memory;
  attr.iov_count = count;
  attr.access = access;
  attr.requested_key = key;
  attr.context = context;
  return register_with_attributes(handle, &attr, flags, opened);
}

int register_buffer(fid* handle, const void* base, size_t length, uint64_t access, uint64_t offset,
                    uint64_t key, uint64_t flags, fid_mr** opened, void* context) {
  iovec memory{const_cast<void*>(base), length};
  return register_vector(handle, &memory, 1, access, offset, key, flags, opened, context);
}

}  // namespace

fi_ops_mr* region_table() {
  return table_of<fi_ops_mr>([](fi_ops_mr& ops) {
    ops.reg = register_buffer;
    ops.regv = register_vector;
    ops.regattr = register_with_attributes;
  });
}

}  // namespace cxi_model
