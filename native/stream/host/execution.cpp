#include "stream/host/execution.hpp"

#include "stream/planner.hpp"
#include "stream/stats.hpp"

namespace ms {
namespace {

constexpr std::size_t kMostWatched = 512;
constexpr std::size_t kFitsOwnCache = std::size_t{1} << 20;

void audit(const Lane& lane, std::uint64_t start) {
  const bool is_early =
      lane.early.flag != nullptr && is_open(lane.early, 0, start * lane.early_pieces + 1);
  const auto differs = [](const Copy::Move& move) {
    return std::memcmp(move.to, move.from, move.bytes) != 0;
  };
  if (is_early || std::ranges::any_of(lane.copy.moves(), differs)) {
    __atomic_store_n(lane.alarm, 1, __ATOMIC_RELAXED);
  }
}

// A long local copy would hold up its round's messages. They also often have the same source, which
// is then still in the cache.
bool cut_if_long(Lane& lane) {
  constexpr std::size_t kPiece = std::size_t{512} << 10;
  const bool is_plain = std::ranges::all_of(lane.copy.moves(), &Copy::Move::is_one_memcpy);
  if (lane.channel != Lane::kLocal || lane.alarm != nullptr || !is_plain || lane.bytes < 8 * kPiece)
    return false;
  lane.piece_bytes = kPiece;
  lane.pieces = (lane.bytes + kPiece - 1) / kPiece;
  return true;
}

}  // namespace

Execution::RoundTables::RoundTables(Rounds source, const std::uint64_t* waits)
    : rounds(std::move(source)), stop(rounds.ends.size()) {
  cursors.reserve(rounds.lanes.size());
  for (const std::size_t end : rounds.ends) {
    const std::span round = std::span(rounds.lanes).first(end).subspan(cursors.size());
    std::size_t round_bytes = 0;
    for (const Lane& lane : round) round_bytes += lane.bytes;
    for (Lane& lane : round) {
      if (lane.closes_at_wait) lane.close.flag = waits;
      const bool takes_turns = round.size() > 1 && cut_if_long(lane);
      aim(cursors.emplace_back(), lane, round_bytes);
      cursors.back().takes_turns = takes_turns;
    }
    bytes += round_bytes;
  }
}

void Execution::aim(Cursor& cursor, const Lane& lane, std::size_t round_bytes) {
  cursor.lane = &lane;
  // Such a target is in our cache, where libc is best. Timing would only show the sender's pace.
  const bool unpacks_briefly = lane.staging == Lane::Staging::kSource && lane.block == nullptr &&
                               round_bytes <= kFitsOwnCache;
  if (lane.bytes >= BulkCopier::kSmallestPiece && lane.copy.is_bulk() && !unpacks_briefly) {
    // A staging slot is read at once. Any other target must stay in the cache for the whole round.
    const bool fills_slots = lane.staging == Lane::Staging::kTarget;
    const std::size_t ring = lane.slots.count * lane.piece_bytes;
    const std::size_t staged = lane.block != nullptr ? ring : std::min(ring, lane.bytes);
    cursor.copier.emplace(fills_slots ? staged : round_bytes, lane.is_read_by_peer);
  }
  const bool is_short =
      lane.bytes + sizeof(std::uint64_t) > kCacheLine && lane.bytes <= kMostWatched;
  const bool is_from_a_core = lane.first_slot != nullptr && lane.driver == nullptr;
  if (lane.staging == Lane::Staging::kSource && is_short && is_from_a_core)
    cursor.watched_bytes = lane.bytes;
  cursor.is_simple = !cursor.copier && lane.pieces == 1 && lane.bytes == lane.copy.bytes() &&
                     lane.alarm == nullptr && lane.tally == nullptr && lane.block == nullptr;
}

Execution::Execution(Program source, Rounds rounds)
    : Executable(std::move(source)),
      course_(std::move(rounds), &waits_),
      pieces_by_channel_(program().channels) {
  if (program().planner != nullptr) course_.stop = program().planner->fork();
}

Revision* Execution::revise(Rounds rounds) {
  return &spares_.emplace_back(std::move(rounds), &waits_);
}

void Execution::recycle(Revision* spent) {
  spares_.erase(std::find_if(spares_.begin(), spares_.end(),
                             [spent](const Spare& spare) { return &spare == spent; }));
}

void Execution::take_turn_on_pipe(const Lane& lane, Cursor& cursor) {
  cursor.count = pieces_by_channel_[lane.channel];
  cursor.slot = cursor.count % lane.slots.count;
  pieces_by_channel_[lane.channel] += lane.pieces;
  if (lane.open.flag != nullptr && lane.pieces > 0) raise_flag(lane.open, 0, cursor.count + 1);
}

void Execution::signal_on_pipe(const Lane& lane, const Cursor& cursor) {
  if (lane.length != nullptr) {
    *lane.length = std::min(lane.piece_bytes, lane.bytes - (cursor.piece - 1) * lane.piece_bytes);
  }
  if (lane.signal.flag != nullptr) raise_flag(lane.signal, cursor.slot, cursor.count);
  if (lane.open.flag != nullptr && cursor.piece < lane.pieces) {
    raise_flag(lane.open, 0, cursor.count + 1);
  }
  // Drive the transport now, so that the transfer need not wait for the other lanes' copies.
  if (lane.driver != nullptr) lane.driver->drive();
}

void Execution::copy_piece(const Lane& lane, Cursor& cursor) {
  if (lane.alarm != nullptr) return audit(lane, cursor.count + 1);
  if (lane.tally != nullptr) return tally(*lane.tally);
  const std::size_t begin = cursor.piece * lane.piece_bytes;
  const bool is_last = cursor.piece + 1 == lane.pieces;
  const std::size_t end = is_last ? lane.bytes : begin + lane.piece_bytes;
  Shift shift = shift_to_slot(lane, cursor);
  if (lane.block != nullptr) shift = {shift.to + lane.block->to, shift.from + lane.block->from};
  const auto copy = [&](BulkCopy bulk) { lane.copy.run_part(begin, end, shift, bulk); };
  if (cursor.copier && end - begin >= BulkCopier::kSmallestPiece) {
    cursor.copier->run(end - begin, copy);
  } else {
    copy(nullptr);
  }
}

// The first piece's flag also hands over the word that names the block.
void Execution::shuttle_piece(const Lane& lane, Cursor& cursor) {
  const bool is_send = lane.staging == Lane::Staging::kTarget;
  if (Shuttle::Block& word = lane.shuttled[starts_ % 2]; cursor.piece == 0) {
    cursor.shuttled = is_send ? word = lane.shuttle->take() : Shuttle::as_peer_names(word);
  }
  if (cursor.shuttled == Shuttle::kNeither) {
    return cursor.is_simple ? lane.copy.run(shift_to_slot(lane, cursor)) : copy_piece(lane, cursor);
  }
  const std::ptrdiff_t distance = lane.shuttle->address(cursor.shuttled) - lane.first_slot;
  const Shift shift{is_send ? distance : 0, is_send ? 0 : distance};
  const std::size_t begin = cursor.piece * lane.piece_bytes;
  const bool is_last = cursor.piece + 1 == lane.pieces;
  if (cursor.is_simple) {
    lane.copy.run(shift);
  } else {
    lane.copy.run_part(begin, is_last ? lane.bytes : begin + lane.piece_bytes, shift);
  }
  if (is_last && !is_send) lane.shuttle->hold(cursor.shuttled);
}

void Execution::charge(Duration idle) const {
  const Duration share = idle / unfinished_;
  for (const Cursor* cursor = first_; cursor != last_; ++cursor) {
    if (!cursor->is_done) program().stats->charge(cursor->lane->channel, share);
  }
}

int Execution::awaited_peer() const {
  for (const Cursor* cursor = last_; cursor != first_; --cursor) {
    if (!cursor[-1].is_done) return program().label.peer_on(cursor[-1].lane->channel);
  }
  return trace::kNobody;
}

Stuck Execution::stuck() const {
  std::vector<std::uint32_t> channels;
  for (const Cursor& cursor : course_.cursors) {
    if (!cursor.is_done) channels.push_back(cursor.lane->channel);
  }
  return {program().diagnostics, starts_, channels, channels.size()};
}

}  // namespace ms
