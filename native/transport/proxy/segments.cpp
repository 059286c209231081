#include "transport/proxy/segments.hpp"

#include <bit>

namespace ms::proxy {
namespace {

constexpr std::size_t kSegmentsPerLeg = 32;
constexpr Duration kPatience = 100ms;

struct Credit {
  std::uint64_t window;  // the size of the receiver's own window, if it is sending
  Duration absence;      // how long the receiver had not polled when it found the segment
  std::uint64_t bytes;
};

Error damaged() { return Error(MS_ERR_TRANSPORT, "a peer sent a damaged segment"); }

}  // namespace

SegmentSender::SegmentSender(RequestQueue& line, Window::Flow& flow,
                             std::span<const std::byte> data)
    : line_(line), flow_(flow), data_(data) {
  line_.send({});
}

bool SegmentSender::advance() {
  bool moved = take_credits(Clock::now() - last_poll_);
  moved |= send_segments();
  line_.flush();
  last_poll_ = Clock::now();
  if (moved) {
    last_move_ = last_poll_;
  } else if (last_poll_ - last_move_ > kPatience) {
    flow_.release_window();
  }
  return moved;
}

bool SegmentSender::take_credits(Duration absence) {
  bool moved = false;
  while (const std::optional arrival = line_.take()) {
    const auto credit = std::bit_cast<Credit>(arrival->note);
    const Segment segment = in_flight_.front();
    in_flight_.pop_front();
    if (credit.bytes != segment.bytes) throw damaged();
    flow_.credit(segment.bytes, segment.sent, Clock::now(), absence + credit.absence,
                 credit.window);
    moved = true;
  }
  return moved;
}

bool SegmentSender::send_segments() {
  const std::size_t before = sent_;
  while (sent_ < data_.size()) {
    if (sent_ == leg_.end) {
      const std::size_t segment = flow_.segment();
      leg_ = {data_.size(), std::min(data_.size(), sent_ + kSegmentsPerLeg * segment), segment};
      line_.tell(std::bit_cast<RequestQueue::Note>(leg_));
    }
    const Segment segment{leg_.bytes_at(sent_), Clock::now()};
    if (!flow_.admit(segment.bytes, segment.sent)) break;
    line_.send(data_.subspan(sent_, segment.bytes));
    line_.listen();
    in_flight_.push_back(segment);
    sent_ += segment.bytes;
  }
  return sent_ > before;
}

SegmentReceiver::SegmentReceiver(RequestQueue& line, const Window& window,
                                 std::span<std::byte> room)
    : line_(line), window_(window), room_(room) {
  line_.listen();
}

bool SegmentReceiver::advance() {
  const Duration absence = Clock::now() - last_poll_;
  bool moved = false;
  while (const std::optional arrival = line_.take()) {
    moved = true;
    if (received_ == leg_.end) {
      begin(std::bit_cast<SegmentPlan>(arrival->note));
      continue;
    }
    if (arrival->bytes != leg_.bytes_at(received_)) throw damaged();
    received_ += arrival->bytes;
    line_.tell(
        std::bit_cast<RequestQueue::Note>(Credit{window_.size_in_use(), absence, arrival->bytes}));
  }
  line_.flush();
  last_poll_ = Clock::now();
  return moved;
}

void SegmentReceiver::begin(const SegmentPlan& leg) {
  if (leg.total > room_.size() || leg.end > leg.total || leg.end <= received_ ||
      leg.segment > Window::kLargestSegment ||
      leg.end - received_ > kSegmentsPerLeg * leg.segment) {
    throw damaged();
  }
  leg_ = leg;
  for (std::size_t offset = received_; offset < leg.end; offset += leg.segment) {
    line_.receive(room_.subspan(offset, leg.bytes_at(offset)));
  }
  if (leg.end < leg.total) line_.listen();
}

}  // namespace ms::proxy
