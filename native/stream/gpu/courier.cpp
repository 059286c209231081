#include "stream/gpu/courier.hpp"

namespace ms::gpu {
namespace {

constexpr std::size_t kLeastRoom = std::size_t{256} << 10;
// The header, the lane that leads back, that lane's round, and padding.
constexpr std::size_t kDetourOverhead = sizeof(ms_device::Detour) + sizeof(ms_device::Lane) + 16;

std::size_t table_bytes(std::size_t lanes, std::size_t moves) {
  return sizeof(ms_device::u32) + lanes * sizeof(ms_device::Lane) + moves * sizeof(ms_device::Move);
}

}  // namespace

Courier::Courier(const Program& program, const Pins& pins, const ms_device::RoundTables& home,
                 ms_device::Lane& fork)
    : planner_(*program.planner),
      pins_(pins),
      home_(home),
      parcel_(planner_.widest_round() == 0
                  ? kDetourOverhead
                  : kLeastRoom + table_bytes(planner_.widest_round(), planner_.widest_round())),
      flags_pin_(program.place, flags_.span(), false),
      parcel_pin_(program.place, parcel_.span(), false),
      room_(allocate(program.place, parcel_.span().size(), Sharing::kPrivate)) {
  fork.open.word = flags_pin_.on_device(&flags_->asked);
  fork.gate.word = flags_pin_.on_device(&flags_->answered);
  fork.detour = parcel_pin_.on_device(reinterpret_cast<ms_device::Detour*>(parcel_.data()));
  fork.room = reinterpret_cast<ms_device::Detour*>(room_.get());
  fork.turn = &fork.room->there;
  fork.chunks = 1;
  ProgressThread::shared().add(this);
  ProgressThread::shared().alert();
}

Need Courier::attend() noexcept {
  // Acquire: orders the kernel's counts, and its fetch of the last parcel, before our work.
  if (__atomic_load_n(&flags_->asked, __ATOMIC_ACQUIRE) == answers_)
    return planner_.is_urgent() ? Need::kMore : Need::kWatch;
  ++answers_;
  try {
    if (rounds_taken_ == detour_.rounds.ends.size()) {
      detour_ = planner_.plan();
      rounds_taken_ = 0;
    }
    Rounds part = take_what_fits();
    const bool is_last = rounds_taken_ == detour_.rounds.ends.size();
    write(std::move(part), is_last ? detour_.resume : planner_.fork());
    // Release: orders the parcel before the flag that lets the kernel fetch it.
    __atomic_store_n(&flags_->answered, answers_, __ATOMIC_RELEASE);
  } catch (const std::exception& error) {
    planner_.give_up(error);
  }
  return Need::kMore;
}

Rounds Courier::take_what_fits() {
  Rounds& all = detour_.rounds;
  Rounds part;
  for (std::size_t bytes = kDetourOverhead; rounds_taken_ < all.ends.size(); ++rounds_taken_) {
    const std::size_t first = rounds_taken_ == 0 ? 0 : all.ends[rounds_taken_ - 1];
    const std::span round = std::span(all.lanes).first(all.ends[rounds_taken_]).subspan(first);
    std::size_t moves = 0;
    for (const Lane& lane : round) moves += lane.copy.moves().size();
    bytes += table_bytes(round.size(), moves);
    if (bytes > parcel_.span().size()) {
      if (!part.ends.empty()) break;
      throw Error(MS_ERR_INTERNAL, "a round of its plan is wider than its planner has allowed for");
    }
    std::ranges::move(round, std::back_inserter(part.lanes));
    part.ends.push_back(part.lanes.size());
  }
  return part;
}

void Courier::write(Rounds rounds, std::size_t resume) {
  const ms_device::Turn back{home_, static_cast<ms_device::u32>(resume)};
  ms_device::Detour header{sizeof header / sizeof(ms_device::u64), back, back};
  if (!rounds.lanes.empty()) {
    rounds.lanes.emplace_back();
    rounds.ends.push_back(rounds.lanes.size());
    TableWriter writer(pins_, parcel_.data() + sizeof header, room_.get() + sizeof header);
    header.there = {writer.write(rounds, WordTable()), 0};
    header.words += TableWriter::bytes_for(rounds) / sizeof(ms_device::u64);
    writer.on_host(header.there.tables.lanes)[rounds.lanes.size() - 1].turn =
        &reinterpret_cast<ms_device::Detour*>(room_.get())->back;
  }
  std::memcpy(parcel_.data(), &header, sizeof header);
}

}  // namespace ms::gpu
