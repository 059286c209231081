#include "exchange.hpp"

#include <algorithm>

#include "footprint.hpp"
#include "region_schedule.hpp"

namespace ms::c {
namespace {

// Up to this size, a second copy costs less than a handshake.
constexpr std::int64_t kLargestAlternating = std::int64_t{4} << 10;

struct Transfer {
  ms_step step;
  Layout layout;
};

using Transfers = std::vector<Transfer>;

// A rank that hears from a peer at every start cannot get two starts ahead of it.
void let_small_messages_alternate(Transfers& ours, const Transfers& opposite) {
  std::set<int> peers;
  for (const auto& [step, layout] : opposite) peers.insert(step.peer);
  for (auto& [step, layout] : ours) {
    if (step.flags == 0 && layout.bytes <= kLargestAlternating && peers.contains(step.peer)) {
      step.flags = MS_ALTERNATING;
    }
  }
}

// Makes copies of the messages from this rank to itself where it can, and takes them off the lists.
void copy_own_messages(RegionSchedule& schedule, Transfers& sends, Transfers& receives) {
  const int rank = world_rank(MPI_COMM_SELF, 0);
  std::map<int, std::deque<Transfer*>> waiting;  // by tag
  for (Transfer& receive : receives) {
    if (receive.step.peer == rank) waiting[receive.step.tag].push_back(&receive);
  }
  for (Transfer& send : sends) {
    if (send.step.peer != rank || waiting[send.step.tag].empty()) continue;
    Transfer& receive = *waiting[send.step.tag].front();
    waiting[send.step.tag].pop_front();
    if (schedule.add_copy(receive.layout, send.layout)) {
      send.step.kind = receive.step.kind = MS_STEP_COPY;
    }
  }
  const auto is_copy = [](const Transfer& transfer) { return transfer.step.kind == MS_STEP_COPY; };
  std::erase_if(sends, is_copy);
  std::erase_if(receives, is_copy);
}

// Packs the sends into scratch memory in a round of its own, and has them leave from there.
void set_aside(RegionSchedule& schedule, Transfers& sends, const void* scratch) {
  auto next = reinterpret_cast<std::intptr_t>(scratch);
  for (Transfer& send : sends) {
    Layout packed = send.layout.packed_at(next);
    schedule.add_copy(packed, send.layout);
    next += packed.bytes;
    send.layout = std::move(packed);
  }
  schedule.end_round();
}

}  // namespace

Blocks same_blocks(const void* buffer, MPI_Count count, MPI_Datatype datatype) {
  return [=, type = LazyDatatype(datatype)](int) mutable { return type.items(buffer, 0, count); };
}

Blocks consecutive_blocks(const void* buffer, MPI_Count count, MPI_Datatype datatype) {
  return [=, type = LazyDatatype(datatype)](int index) mutable {
    return type.items(buffer, index * count, count);
  };
}

Items LazyDatatype::items(const void* buffer, std::int64_t displacement, MPI_Count count) {
  if (count == 0 || handle_ == MPI_DATATYPE_NULL) return {buffer, 0, count, MPI_DATATYPE_NULL};
  if (!type_) type_ = Datatype::read(handle_);
  return {buffer, displacement * type_->extent, count, type_};
}

ms_request* Exchange::lower() const {
  Footprint footprint;  // It also keeps the rows of the layouts alive.
  const auto transfers_of = [&](const std::vector<Edge>& edges, ms_step_kind kind) {
    Transfers transfers;
    transfers.reserve(edges.size());
    for (const Edge& edge : edges) {
      ms_step step{.peer = edge.peer, .tag = edge.tag};
      step.kind = kind;
      step.flags = edge.is_piped ? MS_PIPED : 0;
      transfers.push_back({step, Layout::of(edge.items)});
      footprint.add(transfers.back().layout);
    }
    return transfers;
  };
  Transfers sends = transfers_of(sends_, MS_STEP_SEND);
  Transfers receives = transfers_of(receives_, MS_STEP_RECV);
  const ms_place place = place_for(footprint.addresses(), footprint.has_data());
  const bool reads_constants =
      place.vendor == MS_HOST &&
      std::ranges::any_of(sends, [](auto& send) { return is_read_only(send.layout); });
  Leased leased = footprint.leased();

  RegionSchedule steps;
  void* zeroing = nullptr;
  if (is_in_place_) {
    std::int64_t bytes = 0;
    for (const Transfer& send : sends) bytes += send.layout.bytes;
    const auto scratch = allocate_scratch(place, bytes, zeroing);
    if (scratch) set_aside(steps, sends, scratch->address);
    leased.push_back(scratch);
  }
  copy_own_messages(steps, sends, receives);
  let_small_messages_alternate(sends, receives);
  let_small_messages_alternate(receives, sends);
  for (const auto& [step, layout] : sends) steps.add_message(step, layout);
  for (const auto& [step, layout] : receives) steps.add_message(step, layout);

  ms_schedule schedule = steps.schedule();
  schedule.has_common_rounds = 1;
  return create({.schedule = &schedule,
                 .sequence = sequence_,
                 .place = place,
                 .is_read_only = reads_constants ? 1 : 0,
                 .producers = &zeroing,
                 .producer_count = zeroing != nullptr ? 1U : 0U},
                std::move(leased));
}

}  // namespace ms::c
