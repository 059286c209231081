// Address vectors. The refusals are those of cxip_av.c.
#include "objects.hpp"

namespace cxi_model {
namespace {

int insert(fid_av* handle, const void* names, size_t count, fi_addr_t* inserted, uint64_t, void*) {
  if (count && !names) return -FI_EINVAL;
  auto& av = as<AddressVector>(handle);
  HostCall call(*av.domain);
  for (size_t i = 0; i < count; ++i) {
    std::memcpy(&av.addresses[av.next], static_cast<const char*>(names) + i * sizeof(Address),
                sizeof(Address));
    if (inserted) inserted[i] = av.next;
    ++av.next;
  }
  return static_cast<int>(count);
}

int remove(fid_av* handle, fi_addr_t* removed, size_t count, uint64_t) {
  auto& av = as<AddressVector>(handle);
  HostCall call(*av.domain);
  for (size_t i = 0; i < count; ++i) av.addresses.erase(removed[i]);
  return 0;
}

int close_address_vector(fid* handle) {
  auto& av = as<AddressVector>(handle);
  HostCall call(*av.domain);
  if (av.bindings) return -FI_EBUSY;
  --av.domain->children;
  delete &av;
  return 0;
}

}  // namespace

int open_address_vector(fid_domain* handle, fi_av_attr* attr, fid_av** opened, void* context) {
  if (!attr || attr->name || attr->rx_ctx_bits) return -FI_EINVAL;
  auto& domain = as<Domain>(handle);
  HostCall call(domain);
  auto& av = *new AddressVector{};
  av.fid = {FI_CLASS_AV, context,
            table_of<fi_ops>([](fi_ops& ops) { ops.close = close_address_vector; })};
  av.ops = table_of<fi_ops_av>([](fi_ops_av& ops) {
    ops.insert = insert;
    ops.remove = remove;
  });
  av.domain = &domain;
  ++domain.children;
  *opened = &av;
  return 0;
}

}  // namespace cxi_model
