#include "transport/ofi/endpoint.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>

#include <limits>

#include "gpu/driver.hpp"

namespace ms::ofi {
namespace {

std::uint32_t traffic_class(std::string_view name) {
  if (name.empty()) return FI_TC_UNSPEC;
  if (name == "best_effort") return FI_TC_BEST_EFFORT;
  if (name == "low_latency") return FI_TC_LOW_LATENCY;
  if (name == "dedicated_access") return FI_TC_DEDICATED_ACCESS;
  if (name == "bulk_data") return FI_TC_BULK_DATA;
  throw Error(MS_ERR_USAGE, "there is no traffic class '", name, "'");
}

// Makes the GPU current, as the provider asks the driver about uncached memory on this thread.
std::optional<gpu::On> enter(Place place) {
  return place.is_gpu() ? std::make_optional<gpu::On>(place) : std::nullopt;
}

int register_memory(fid_domain* domain, std::span<std::byte> memory, Place place,
                    std::uint64_t access, std::uint64_t key, std::uint64_t flags, fid_mr** region) {
  const iovec range{memory.data(), memory.size()};
  std::array<fi_mr_attr, 2> padded{};  // A libfabric newer than our headers reads a longer struct.
  fi_mr_attr& attributes = padded[0];
  attributes.mr_iov = &range;
  attributes.iov_count = 1;
  attributes.access = access;
  attributes.requested_key = key;
  if (place.is_gpu()) {
    attributes.iface = place.vendor == MS_CUDA ? FI_HMEM_CUDA : FI_HMEM_ROCR;
    attributes.device.cuda = place.device;
  }
  const auto context = enter(place);
  return fi_mr_regattr(domain, &attributes, flags, region);
}

}  // namespace

Endpoint::Endpoint(const Provider& provider, const FabricOptions& options)
    : provider_(provider), info_(describe_nic(provider, options.nic)) {
  // Deferred work uses the domain's traffic class, and CXI ignores a class in fi_getinfo's hints.
  if (const auto chosen = traffic_class(options.traffic_class); chosen != FI_TC_UNSPEC) {
    info_->domain_attr->tclass = chosen;
    info_->tx_attr->tclass = chosen;
  }
  fabric_ = opened<fid_fabric>("fi_fabric", [&](auto out) {
    return Library::get().fabric(info_->fabric_attr, out, nullptr);
  });
  try {
    domain_ = opened<fid_domain>(
        "fi_domain", [&](auto out) { return fi_domain(fabric_.get(), info_.get(), out, nullptr); });
  } catch (const Error& error) {
    throw Error(MS_ERR_TRANSPORT, options.nic, ": ", error.what(), "; ", provider.if_no_domain);
  }

  fi_av_attr av{.type = FI_AV_TABLE};
  peers_ = opened<fid_av>("fi_av_open",
                          [&](auto out) { return fi_av_open(domain_.get(), &av, out, nullptr); });
  fi_cq_attr cq{.size = 4 * info_->tx_attr->size, .format = FI_CQ_FORMAT_CONTEXT};
  completions_ = opened<fid_cq>(
      "fi_cq_open", [&](auto out) { return fi_cq_open(domain_.get(), &cq, out, nullptr); });
  if (provider.needs_completion_counter) sink_ = open_counter();
  pinned_operands_ = pin(std::as_writable_bytes(std::span(operands_)), {}, FI_WRITE);

  endpoint_ = opened<fid_ep>("fi_endpoint", [&](auto out) {
    return fi_endpoint(domain_.get(), info_.get(), out, nullptr);
  });
  require(fi_ep_bind(endpoint_.get(), &peers_->fid, 0), "fi_ep_bind");
  require(fi_ep_bind(endpoint_.get(), &completions_->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
  require(fi_enable(endpoint_.get()), "fi_enable");

  std::size_t length = FI_NAME_MAX;
  name_.resize(length);
  require(fi_getname(&endpoint_->fid, name_.data(), &length), "fi_getname");
  name_.resize(length);
}

std::size_t Endpoint::capacity() const {
  return provider_.is_software ? std::numeric_limits<std::size_t>::max() : info_->tx_attr->size;
}

std::size_t Endpoint::largest_write() const {
  return std::min(info_->ep_attr->max_msg_size, std::size_t{1} << 31);
}

fi_addr_t Endpoint::peer(const Bytes& name) {
  if (const auto known = addresses_.find(name); known != addresses_.end()) return known->second;
  if (name.size() != name_.size()) throw Reader::damaged();
  fi_addr_t address = FI_ADDR_UNSPEC;
  const int inserted = fi_av_insert(peers_.get(), name.data(), 1, &address, 0, nullptr);
  require(inserted == 0 ? -FI_EADDRNOTAVAIL : inserted, "fi_av_insert");
  return addresses_[name] = address;
}

Owned<fid_cntr> Endpoint::open_counter() {
  fid_cntr* counter = nullptr;
  fi_cntr_attr attributes{.events = FI_CNTR_EVENTS_COMP, .wait_obj = FI_WAIT_NONE};
  const bool is_open = fi_cntr_open(domain_.get(), &attributes, &counter, nullptr) == 0;
  return Owned<fid_cntr>(is_open ? counter : nullptr);
}

Owned<fid_mr> Endpoint::pin(std::span<std::byte> memory, Place place, std::uint64_t access) {
  if (provider_.is_software) return nullptr;
  return opened<fid_mr>("fi_mr_regattr", [&](auto out) {
    return register_memory(domain_.get(), memory, place, access, 0, 0, out);
  });
}

Owned<fid_mr> Endpoint::expose(std::span<std::byte> memory, Place place, std::uint64_t access,
                               fid_cntr* counter) {
  // Keys cycle through all 32 bits, so that a peer's late write does not hit a newer region.
  auto region = opened<fid_mr>("fi_mr_regattr", [&](auto out) {
    int status = -FI_ENOKEY;
    while (status == -FI_ENOKEY) {
      next_key_ = std::max(next_key_, kFirstKey);
      const std::uint64_t flags = counter != nullptr ? FI_RMA_EVENT : 0;
      status = register_memory(domain_.get(), memory, place, access, next_key_++, flags, out);
    }
    return status;
  });
  const bool binds_endpoint = (info_->domain_attr->mr_mode & FI_MR_ENDPOINT) != 0;
  if (binds_endpoint) require(fi_mr_bind(region.get(), &endpoint_->fid, 0), "fi_mr_bind");
  if (counter != nullptr) {
    require(fi_mr_bind(region.get(), &counter->fid, FI_REMOTE_WRITE), "fi_mr_bind");
  }
  if (binds_endpoint) require(fi_mr_enable(region.get()), "fi_mr_enable");
  return region;
}

WorkContexts* Endpoint::take_receipt() {
  constexpr std::size_t kResting = 256;  // Late completions must find no new owner.
  if (free_receipts_.size() > kResting) {
    WorkContexts* receipt = free_receipts_.front();
    free_receipts_.pop_front();
    *receipt = {};
    return receipt;
  }
  WorkContexts* receipt = &receipts_.emplace_back();
  for (WorkContexts::Work* work : {&receipt->write, &receipt->remote_add, &receipt->local_add}) {
    owner_of_context_[&work->description.context] = {receipt, work};
  }
  return receipt;
}

void Endpoint::return_receipt(WorkContexts* receipt) { free_receipts_.push_back(receipt); }

bool Endpoint::arm(WorkContexts::Work& work, Threshold when) {
  if (when.count >= provider_.counter_limit) {
    throw Error(MS_ERR_TRANSPORT, "a counter has reached the ", provider_.name,
                " provider's limit of ", provider_.counter_limit,
                "; make the request and its queue anew");
  }
  work.description.triggering_cntr = when.counter;
  work.description.threshold = when.count;
  const int result = fi_control(&domain_->fid, FI_QUEUE_WORK, &work.description);
  if (result == -FI_EAGAIN || result == -FI_ENOSPC) return false;
  require(result, "fi_control(FI_QUEUE_WORK)");
  ++work.unreported;
  return true;
}

bool Endpoint::arm_write(WorkContexts::Work& work, Threshold when, std::span<std::byte> data,
                         Place place, Remote target, fid_cntr* delivered) {
  fi_deferred_work& description = work.description;
  const iovec source{data.data(), data.size()};
  const fi_rma_iov destination{target.offset, data.size(), target.key};
  fi_op_rma write{endpoint_.get(),
                  {&source, nullptr, 1, target.peer, &destination, 1, &description.context, 0},
                  FI_DELIVERY_COMPLETE | FI_COMPLETION};
  description.op_type = FI_OP_WRITE;
  description.op.rma = &write;
  description.completion_cntr = delivered;
  const auto context = enter(place);
  return arm(work, when);
}

bool Endpoint::arm_add(WorkContexts::Work& work, Threshold when, Remote target, std::size_t amount,
                       std::uint64_t* old_value) {
  fi_deferred_work& description = work.description;
  const fi_ioc operand{&operands_.at(amount - 1), 1};
  const fi_rma_ioc destination{target.offset, 1, target.key};
  const fi_msg_atomic message{&operand, nullptr,   1,      target.peer,          &destination,
                              1,        FI_UINT64, FI_SUM, &description.context, 0};
  // FI_COMPLETION gives completions their context. CXI refuses FI_DELIVERY_COMPLETE on this fetch.
  fi_ioc result{old_value, 1};
  fi_op_fetch_atomic fetch{endpoint_.get(), message, {&result, nullptr, 1}, FI_COMPLETION};
  fi_op_atomic add{endpoint_.get(), message, FI_COMPLETION};
  if (old_value != nullptr) {
    description.op_type = FI_OP_FETCH_ATOMIC;
    description.op.fetch_atomic = &fetch;
  } else {
    description.op_type = FI_OP_ATOMIC;
    description.op.atomic = &add;
  }
  description.completion_cntr = sink_.get();
  return arm(work, when);
}

WorkContexts* Endpoint::note_completion(const void* context) {
  const auto owner = owner_of_context_.find(context);
  if (owner == owner_of_context_.end()) return nullptr;
  const auto [receipt, work] = owner->second;
  if (work->unreported > 0) --work->unreported;
  return receipt;
}

bool Endpoint::read_error() {
  // The second entry is padding, since a libfabric newer than our headers writes a longer struct.
  std::array<fi_cq_err_entry, 2> entries{};
  const fi_cq_err_entry& entry = entries[0];
  if (fi_cq_readerr(completions_.get(), entries.data(), 0) != 1) return false;
  WorkContexts* receipt = note_completion(entry.op_context);
  if (receipt == nullptr || receipt->error) return true;
  receipt->error.emplace(MS_ERR_TRANSPORT,
                         "the network reported an error: ", Library::get().strerror(entry.err),
                         " (", provider_.name, " code ", entry.prov_errno, ")");
  return true;
}

bool Endpoint::progress() {
  for (bool happened = false;; happened = true) {
    std::array<fi_cq_entry, 64> entries;
    const ssize_t count = fi_cq_read(completions_.get(), entries.data(), entries.size());
    if (count == -FI_EAVAIL ? !read_error() : count <= 0) return happened;
    for (ssize_t index = 0; index < count; ++index) note_completion(entries[index].op_context);
  }
}

bool Endpoint::flush() { return fi_control(&domain_->fid, FI_FLUSH_WORK, nullptr) == 0; }

}  // namespace ms::ofi
