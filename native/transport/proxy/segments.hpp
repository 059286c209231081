// SegmentSender sends a large message in segments, and SegmentReceiver answers each with a credit.
// SegmentSender sends:
//
//     an empty message;  for each leg { its plan;  up to 32 segments of one size }
//
// The plan is a SegmentPlan. The receiver posts all of a leg's receives when it has the plan, so
// MPI can move every segment in flight. The size changes from leg to leg as the sender learns the
// path.
#pragma once

#include "transport/proxy/request_queue.hpp"
#include "transport/proxy/window.hpp"

namespace ms::proxy {

// Up to this size, a message goes to MPI whole.
inline constexpr std::size_t kLargestSmallMessage = 2 * Path::kSmallestSegment;

struct SegmentPlan {
  std::uint64_t total = 0;  // the bytes of the whole message
  std::uint64_t end = 0;
  std::uint64_t segment = 0;

  [[nodiscard]] std::size_t bytes_at(std::size_t offset) const {
    return std::min<std::size_t>(segment, end - offset);
  }
};

class SegmentSender {
 public:
  SegmentSender(RequestQueue& line, Window::Flow& flow, std::span<const std::byte> data);

  bool advance();  // Returns whether anything moved.
  [[nodiscard]] bool is_done() const { return sent_ == data_.size() && in_flight_.empty(); }

 private:
  struct Segment {
    std::size_t bytes;
    Time sent;
  };

  bool take_credits(Duration absence);
  bool send_segments();

  RequestQueue& line_;
  Window::Flow& flow_;
  std::span<const std::byte> data_;
  std::size_t sent_ = 0;
  SegmentPlan leg_;
  std::deque<Segment> in_flight_;
  Time last_poll_ = Clock::now();
  Time last_move_ = last_poll_;
};

// The receiver makes an SegmentReceiver when the empty message has arrived.
class SegmentReceiver {
 public:
  SegmentReceiver(RequestQueue& line, const Window& window, std::span<std::byte> room);

  bool advance();  // Returns whether anything moved.
  [[nodiscard]] bool is_done() const { return received_ > 0 && received_ == leg_.total; }

 private:
  void begin(const SegmentPlan& leg);

  RequestQueue& line_;
  const Window& window_;
  std::span<std::byte> room_;
  std::size_t received_ = 0;
  SegmentPlan leg_;
  Time last_poll_ = Clock::now();
};

}  // namespace ms::proxy
