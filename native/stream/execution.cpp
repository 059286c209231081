#include "stream/execution.hpp"

#include <algorithm>

namespace ms {

Execution::Course::Course(Rounds source) : rounds(std::move(source)) {
  cursors.reserve(rounds.lanes.size());
  for (const Lane& lane : rounds.lanes) {
    Cursor& cursor = cursors.emplace_back();
    cursor.lane = &lane;
    if (lane.bytes >= BulkCopier::kSmallestPiece && lane.copy.is_bulk()) {
      cursor.copier.emplace(lane.bytes, lane.is_read_by_peer);
    }
    cursor.is_simple = !cursor.copier && lane.pieces == 1 && lane.bytes == lane.copy.bytes();
    bytes += lane.bytes;
  }
}

Execution::Execution(Program source, Rounds rounds)
    : Executable(std::move(source)),
      course_(std::move(rounds)),
      pieces_by_channel_(program().channels) {}

Revision* Execution::revise(Rounds rounds) { return &spares_.emplace_back(std::move(rounds)); }

void Execution::recycle(Revision* spent) {
  spares_.erase(std::find_if(spares_.begin(), spares_.end(),
                             [spent](const Spare& spare) { return &spare == spent; }));
}

void Execution::take_turn_on_pipe(const Lane& lane, Cursor& cursor) {
  cursor.count = pieces_by_channel_[lane.channel];
  cursor.slot = cursor.count % lane.slots.count;
  pieces_by_channel_[lane.channel] += lane.pieces;
  if (lane.open.flag != nullptr) raise_flag(lane.open, 0, cursor.count + 1);
}

void Execution::signal_on_pipe(const Lane& lane, const Cursor& cursor) {
  if (lane.length != nullptr) {
    *lane.length = std::min(lane.piece_bytes, lane.bytes - (cursor.piece - 1) * lane.piece_bytes);
  }
  if (lane.signal.flag != nullptr) raise_flag(lane.signal, cursor.slot, cursor.count);
  if (lane.open.flag != nullptr && cursor.piece < lane.pieces) {
    raise_flag(lane.open, 0, cursor.count + 1);
  }
  // The transfer should not have to wait for the other lanes' copies.
  if (lane.driver != nullptr) lane.driver->drive();
}

void Execution::copy_piece(const Lane& lane, Cursor& cursor) {
  const std::size_t begin = cursor.piece * lane.piece_bytes;
  const bool is_last = cursor.piece + 1 == lane.pieces;
  const std::size_t end = is_last ? lane.bytes : begin + lane.piece_bytes;
  const auto copy = [&](BulkCopy bulk) {
    lane.copy.run_part(begin, end, shift_to_slot(lane, cursor), bulk);
  };
  if (cursor.copier && end - begin >= BulkCopier::kSmallestPiece) {
    cursor.copier->run(end - begin, copy);
  } else {
    copy(nullptr);
  }
}

Stuck Execution::stuck() const {
  std::vector<std::uint32_t> channels;
  for (const Cursor& cursor : course_.cursors) {
    if (!cursor.is_done) channels.push_back(cursor.lane->channel);
  }
  return {program().witness, starts_, channels, channels.size()};
}

}  // namespace ms
