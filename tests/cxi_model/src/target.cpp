// What the target's NIC does with a request, and when its memory shows it.
#include "nic.hpp"

namespace cxi_model {
namespace {

// Acknowledged and counted, but not in memory yet.
struct PostedWrite {
  Clock::time_point due;
  const Region* region;
  Request request;
  std::vector<char> payload;
};

std::deque<PostedWrite>& posted() {
  static auto* writes = new std::deque<PostedWrite>;
  return *writes;
}

void land(const Region& region, uint64_t offset, std::span<const char> payload) {
  std::ranges::copy(payload, region.base + offset);
}

template <class Chosen>
void land_posted(Chosen chosen) {
  for (const auto& write : posted()) {
    if (chosen(write)) land(*write.region, write.request.offset, write.payload);
  }
  std::erase_if(posted(), chosen);
}

// Only FI_ORDER_WAW keeps a request behind its endpoint's earlier writes (fi_cxi.7.md, cxip.h).
void keep_order(const Request& request, const Region& region) {
  if (!request.ordered || region.domain->relaxed) return;
  land_posted([&](const PostedWrite& write) {
    return write.request.initiator.process == request.initiator.process &&
           write.request.initiator.endpoint == request.initiator.endpoint;
  });
}

Status check(const Request& request, const Region* region) {
  if (!region) return Status::kNoRegion;
  // That a fetch needs both permissions is inferred from cxip_mr.c.
  // Only the cache maps memory for both regardless (cxip_iomm.c), and any atomic reads its word.
  bool reads = request.kind == Kind::kFetchAtomic ||
               (request.kind == Kind::kAtomic && region->domain->cache_limit == 0);
  uint64_t needed = FI_REMOTE_WRITE | (reads ? FI_REMOTE_READ : 0);
  bool allowed = (region->access & needed) == needed && request.offset <= region->length &&
                 request.length <= region->length - request.offset;
  return allowed ? Status::kOk : Status::kRefused;
}

bool would_release_work(const Counter* counter) {
  return counter && !counter->armed.empty() &&
         counter->armed.begin()->first <= counter->success + counter->errors + 1;
}

uint64_t apply_atomic(const Request& request, uint64_t& target) {
  std::atomic_ref word(target);
  if (!request.swap) return word.fetch_add(request.operand);
  // FI_ATOMIC_WRITE is a swap unless equal to the operand as it was when queued (cxip_atomic.c).
  uint64_t before = word;
  if (before != request.compared) word = request.operand;
  return before;
}

}  // namespace

Reply serve(const Request& request, std::span<const char> payload) {
  auto endpoint = model().endpoints.find(request.endpoint);
  if (endpoint == model().endpoints.end()) return {Status::kUnreachable, 0};
  if (endpoint->second->domain->vni != request.vni) return {Status::kWrongVni, 0};
  auto& regions = endpoint->second->regions;
  auto found = regions.find(request.key);
  Region* region = found == regions.end() ? nullptr : found->second;
  if (Status status = check(request, region); status != Status::kOk) {
    // One entry that spans the address space serves all cached keys and outlives their regions,
    // so the hardware would go ahead.
    if (request.key & kKeyCached) {
      violation(region ? "cached key used beyond its region's bounds or permissions"
                       : "cached key used after its region was closed",
                "cxip_mr.c");
    }
    return {status, 0};
  }

  if (request.is_damaged) {
    if (region->counter) count(*region->counter, 0, 1);
    return {Status::kInjected, 0};
  }
  keep_order(request, *region);
  Reply reply{Status::kOk, 0};
  Counter* counter = region->counter;
  if (request.kind != Kind::kWrite) {
    char* target = region->base + request.offset;
    if (reinterpret_cast<uintptr_t>(target) % 8) return {Status::kRefused, 0};  // Inferred.
    reply.fetched = apply_atomic(request, as<uint64_t>(target));
  } else if (request.flush && !region->needs_gpu_flush && !would_release_work(counter)) {
    land(*region, request.offset, payload);  // Nobody could tell if it took longer.
  } else {
    // The default completion says only that the target's NIC has the data. A flush holds back the
    // acknowledgement (fi_cxi.7.md), but nothing says that it holds back the region's counter, or
    // that it suffices for a GPU that orders no writes.
    static const std::chrono::microseconds kDelay(setting("CXI_MODEL_LANDING_US", 5000));
    posted().push_back({Clock::now() + kDelay, region, request, {payload.begin(), payload.end()}});
    if (request.flush && !region->needs_gpu_flush) reply.due = posted().back().due;
  }
  if (counter) count(*counter, 1, 0);
  return reply;
}

std::optional<Clock::duration> land_due_writes() {
  for (auto& writes = posted(); !writes.empty(); writes.pop_front()) {
    const auto& write = writes.front();
    if (auto left = write.due - Clock::now(); left.count() > 0) return left;
    land(*write.region, write.request.offset, write.payload);
  }
  return {};
}

void land_writes_to(const Region& region) {
  land_posted([&](const PostedWrite& write) { return write.region == &region; });
}

}  // namespace cxi_model
