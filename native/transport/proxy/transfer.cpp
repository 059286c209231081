#include "transport/proxy/transfer.hpp"

namespace ms::proxy {

void Transfer::send(std::span<std::byte> data, ClearToSend clearance) {
  data_ = data;
  has_sent_ = false;
  if (is_large()) flow_.emplace(window_, data.size());
  is_segmented_ = flow_ && !flow_->goes_whole();
  if (clearance == ClearToSend::kNone) return take_clearance();
  // Segments for a receiver that has not started would only fill the window.
  if (clearance == ClearToSend::kBeforeFinishing && !is_segmented_) send_now();
  line_.receive({});
  stage_ = Stage::kAwaitingClearance;
  // Let this rank's receives send their clear-to-sends first, or they would queue behind the data.
  skips_a_poll_ = !has_sent_;
}

void Transfer::take_clearance() {
  stage_ = Stage::kFlushing;
  if (flow_) flow_->claim_link();
  if (!has_sent_) send_now();
}

void Transfer::send_now() {
  has_sent_ = true;
  if (flow_ && is_segmented_) {
    outflow_.emplace(line_, *flow_, data_);
    stage_ = Stage::kSendingSegments;
  } else {
    line_.send(data_);
    stage_ = Stage::kFlushing;
  }
}

void Transfer::receive(std::span<std::byte> room, ClearToSend clearance) {
  data_ = room;
  line_.receive(room.first(std::min(room.size(), Window::kLargestSegment)));
  stage_ = Stage::kAwaitingData;
  owes_clearance_ = clearance != ClearToSend::kNone;
  if (clearance == ClearToSend::kBeforeSending || (is_large() && window_.applies())) clear_sender();
  // A clear-to-send that is not urgent goes after the sends that start along with this receive.
  skips_a_poll_ = owes_clearance_;
}

void Transfer::clear_sender() {
  if (!std::exchange(owes_clearance_, false)) return;
  line_.send({});
  line_.flush();  // Do it now, so that it does not delay the data's reader later.
}

bool Transfer::advance() {
  if (std::exchange(skips_a_poll_, false)) return false;
  if (stage_ == Stage::kAwaitingClearance && line_.take()) {
    take_clearance();
  } else if (stage_ == Stage::kAwaitingData) {
    clear_sender();
    const std::optional arrival = line_.take();
    if (!arrival) return false;
    stage_ = Stage::kFlushing;
    if (arrival->bytes == 0 && is_large()) {
      inflow_.emplace(line_, window_, data_);
      stage_ = Stage::kReceivingSegments;
    }
  }
  const bool moved = (outflow_ && outflow_->advance()) || (inflow_ && inflow_->advance());
  if ((outflow_ && outflow_->is_done()) || (inflow_ && inflow_->is_done())) {
    stage_ = Stage::kFlushing;
  }
  if (stage_ == Stage::kFlushing && line_.flush()) abandon();
  return moved;
}

void Transfer::abandon() {
  stage_ = Stage::kIdle;
  inflow_.reset();
  outflow_.reset();
  flow_.reset();
}

}  // namespace ms::proxy
