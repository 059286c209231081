#include "stream/execution.hpp"

namespace ms {

Execution::Execution(Program program) : program_(std::move(program)) {
  for (const Lane& lane : program_.lanes) {
    cursors_.push_back({.lane = &lane});
    bytes_ += lane.bytes;
    has_driver_ |= lane.driver != nullptr;
  }
}

std::vector<std::size_t> Execution::stuck_lanes() const {
  std::vector<std::size_t> lanes;
  for (std::size_t lane = 0; lane < cursors_.size(); ++lane) {
    if (!cursors_[lane].is_done) lanes.push_back(lane);
  }
  return lanes;
}

}  // namespace ms
