#include "transport/ofi/endpoint.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>

#include <algorithm>
#include <array>
#include <utility>

#include "transport/ofi/nics.hpp"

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

}  // namespace

Counter::Counter(Endpoint& endpoint, Owned<fid_cntr> counter)
    : endpoint_(endpoint), counter_(std::move(counter)) {
  ++endpoint_.open_counters_;
  if (endpoint_.provider_.is_software) endpoint_.software_counters_.insert(this);
}

Counter::~Counter() {
  --endpoint_.open_counters_;
  endpoint_.software_counters_.erase(this);
}

Signal Counter::doorbell(Lane& lane) {
  if (endpoint_.provider_.is_software) {
    const auto& rings = rings_ ? *rings_ : rings_.emplace();
    lane.host_memory.push_back({rings.span()});
    return {.flag = &*rings};
  }
  // Each counter has a page of its own.
  std::uint64_t* doorbell = endpoint_.provider_.doorbell(get());
  std::byte* page = reinterpret_cast<std::byte*>(doorbell) -
                    reinterpret_cast<std::uintptr_t>(doorbell) % page_size();
  lane.host_memory.push_back({{page, page_size()}, true});
  return {.flag = doorbell, .is_doorbell = true};
}

void Counter::relay() {
  if (!rings_) return;
  // Acquire: orders the stream's work on the buffer before the provider reads it.
  const std::uint64_t rings = __atomic_load_n(&**rings_, __ATOMIC_ACQUIRE);
  if (rings != relayed_) fi_cntr_add(get(), rings - std::exchange(relayed_, rings));
}

Endpoint::Endpoint(const Provider& provider, const ms_fabric_options& options)
    : provider_(provider),
      ranks_on_nic_(std::max(1, options.ranks_on_nic)),
      info_(describe_nic(provider, options.nic)) {
  // Deferred work goes in the domain's class, and CXI ignores one that is asked for in the hints.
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

  trigger_slots_ = provider.trigger_slots(domain_.get()) / ranks_on_nic_;
  // Armed work also holds one of the endpoint's software requests.
  if (!provider.is_software) trigger_slots_ = std::min(trigger_slots_, info_->tx_attr->size);

  fi_av_attr av{.type = FI_AV_TABLE};
  peers_ = opened<fid_av>("fi_av_open",
                          [&](auto out) { return fi_av_open(domain_.get(), &av, out, nullptr); });
  fi_cq_attr cq{.size = 4 * info_->tx_attr->size, .format = FI_CQ_FORMAT_CONTEXT};
  completions_ = opened<fid_cq>(
      "fi_cq_open", [&](auto out) { return fi_cq_open(domain_.get(), &cq, out, nullptr); });
  if (provider.needs_completion_counter) sink_ = open_counter();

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

std::shared_ptr<Counter> Endpoint::open_counter() {
  // The job's reservation of counters cannot be read, so the card may refuse before our share ends.
  fid_cntr* counter = nullptr;
  fi_cntr_attr attributes{.events = FI_CNTR_EVENTS_COMP, .wait_obj = FI_WAIT_NONE};
  if (open_counters_ >= provider_.counters_per_nic / ranks_on_nic_ ||
      fi_cntr_open(domain_.get(), &attributes, &counter, nullptr) != 0) {
    throw Error(MS_ERR_TRANSPORT, "too few counters: this rank has ", open_counters_,
                " and can get no more (", ranks_on_nic_, " ranks share the NIC); ",
                provider_.if_scarce);
  }
  return std::make_shared<Counter>(*this, Owned<fid_cntr>(counter));
}

Owned<fid_mr> Endpoint::expose(std::span<std::byte> memory, Place place, std::uint64_t access,
                               const Counter* counter) {
  const iovec range{memory.data(), memory.size()};
  std::array<fi_mr_attr, 2> padded{};  // a library newer than our headers reads a longer one
  fi_mr_attr& attributes = padded[0];
  attributes.mr_iov = &range;
  attributes.iov_count = 1;
  attributes.access = access;
  if (place.is_gpu()) {
    attributes.iface = place.vendor == MS_CUDA ? FI_HMEM_CUDA : FI_HMEM_ROCR;
    attributes.device.cuda = place.device;
  }
  attributes.requested_key = ++last_key_;
  // Without FI_RMA_EVENT, CXI hands out a cached key: one with no bounds, that outlives its region.
  auto region = opened<fid_mr>("fi_mr_regattr", [&](auto out) {
    return fi_mr_regattr(domain_.get(), &attributes, FI_RMA_EVENT, out);
  });
  const bool binds_endpoint = (info_->domain_attr->mr_mode & FI_MR_ENDPOINT) != 0;
  if (binds_endpoint) require(fi_mr_bind(region.get(), &endpoint_->fid, 0), "fi_mr_bind");
  if (counter != nullptr) {
    require(fi_mr_bind(region.get(), &counter->get()->fid, FI_REMOTE_WRITE), "fi_mr_bind");
  }
  if (binds_endpoint) require(fi_mr_enable(region.get()), "fi_mr_enable");
  return region;
}

Receipt* Endpoint::take_receipt() {
  constexpr std::size_t kResting = 256;  // so that a late report finds no new owner
  if (free_receipts_.size() > kResting) {
    Receipt* receipt = free_receipts_.front();
    free_receipts_.pop_front();
    receipt->error.reset();
    return receipt;
  }
  Receipt* receipt = &receipts_.emplace_back();
  receipt_of_context_[&receipt->write.context] = receipt;
  receipt_of_context_[&receipt->atomic.context] = receipt;
  return receipt;
}

void Endpoint::return_receipt(Receipt* receipt) { free_receipts_.push_back(receipt); }

bool Endpoint::arm(fi_deferred_work& work, Threshold when) {
  if (when.count > provider_.counter_limit) {
    throw Error(MS_ERR_TRANSPORT, "a counter has reached the ", provider_.name,
                " provider's limit of ", provider_.counter_limit,
                "; make the request and its queue anew");
  }
  work.triggering_cntr = when.counter->get();
  work.threshold = when.count;
  const int result = fi_control(&domain_->fid, FI_QUEUE_WORK, &work);
  if (result == -FI_EAGAIN || result == -FI_ENOSPC) return false;
  require(result, "fi_control(FI_QUEUE_WORK)");
  return true;
}

bool Endpoint::arm_write(Receipt& receipt, Threshold when, std::span<std::byte> data, Remote target,
                         const Counter& delivered) {
  const iovec source{data.data(), data.size()};
  const fi_rma_iov destination{target.offset, data.size(), target.key};
  fi_op_rma write{endpoint_.get(),
                  {&source, nullptr, 1, target.peer, &destination, 1, &receipt.write.context, 0},
                  FI_DELIVERY_COMPLETE | FI_COMPLETION};
  receipt.write.op_type = FI_OP_WRITE;
  receipt.write.op.rma = &write;
  receipt.write.completion_cntr = delivered.get();
  return arm(receipt.write, when);
}

bool Endpoint::arm_increment(Receipt& receipt, Threshold when, Remote target,
                             std::uint64_t* old_value) {
  const fi_ioc operand{&one_, 1};
  const fi_rma_ioc destination{target.offset, 1, target.key};
  const fi_msg_atomic message{&operand,
                              nullptr,
                              1,
                              target.peer,
                              &destination,
                              1,
                              FI_UINT64,
                              FI_SUM,
                              &receipt.atomic.context,
                              0};
  // FI_COMPLETION makes an error name its work. CXI refuses FI_DELIVERY_COMPLETE on such a fetch.
  fi_ioc result{old_value, 1};
  fi_op_fetch_atomic fetch{endpoint_.get(), message, {&result, nullptr, 1}, FI_COMPLETION};
  fi_op_atomic add{endpoint_.get(), message, FI_COMPLETION};

  fi_deferred_work& work = receipt.atomic;
  if (old_value != nullptr) {
    work.op_type = FI_OP_FETCH_ATOMIC;
    work.op.fetch_atomic = &fetch;
  } else {
    work.op_type = FI_OP_ATOMIC;
    work.op.atomic = &add;
  }
  work.completion_cntr = sink_ ? sink_->get() : nullptr;
  return arm(work, when);
}

bool Endpoint::read_error() {
  // Room to spare, since a library that is newer than our headers has a longer entry.
  std::array<fi_cq_err_entry, 2> entries{};
  const fi_cq_err_entry& entry = entries[0];
  if (fi_cq_readerr(completions_.get(), entries.data(), 0) != 1) return false;
  const auto owner = receipt_of_context_.find(entry.op_context);
  if (owner == receipt_of_context_.end() || owner->second->error) return true;
  owner->second->error.emplace(
      MS_ERR_TRANSPORT, "the network reported an error: ", Library::get().strerror(entry.err), " (",
      provider_.name, " code ", entry.prov_errno, ")");
  return true;
}

bool Endpoint::progress() {
  // sockets leaves work behind when many items fire at once, until their counter is touched again.
  constexpr unsigned kPollsPerNudge = 64;
  const bool nudges = ++polls_ % kPollsPerNudge == 0;
  for (Counter* counter : software_counters_) {
    counter->relay();
    if (nudges) fi_cntr_add(counter->get(), 0);
  }

  bool happened = false;
  for (;; happened = true) {
    std::array<fi_cq_entry, 64> entries;
    const ssize_t count = fi_cq_read(completions_.get(), entries.data(), entries.size());
    if (count == -FI_EAVAIL ? !read_error() : count <= 0) return happened;
  }
}

bool Endpoint::flush() { return fi_control(&domain_->fid, FI_FLUSH_WORK, nullptr) == 0; }

}  // namespace ms::ofi
