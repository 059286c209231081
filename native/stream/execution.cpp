#include "stream/execution.hpp"

namespace ms {

Execution::Execution(Program source) : Executable(std::move(source)) {
  for (const Lane& lane : program().lanes) {
    Cursor& cursor = cursors_.emplace_back();
    cursor.lane = &lane;
    if (lane.bytes >= BulkCopier::kSmallestPiece && lane.copy.is_bulk()) {
      cursor.copier.emplace(lane.bytes, lane.is_read_by_peer);
    }
    cursor.is_simple = !cursor.copier && lane.pieces == 1 && lane.bytes == lane.copy.bytes();
    bytes_ += lane.bytes;
    has_driver_ |= lane.driver != nullptr;
  }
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
  std::vector<std::size_t> lanes;
  for (std::size_t lane = 0; lane < cursors_.size(); ++lane) {
    if (!cursors_[lane].is_done) lanes.push_back(lane);
  }
  return {program().witness, starts_, lanes, lanes.size()};
}

}  // namespace ms
