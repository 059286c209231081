// Runs one start of one end of a channel, as MPI requests. The channel's lock guards it.
//
// Unless the message needs no handshake, a receiver that starts sends an empty clear-to-send. A
// small send does not wait for that, but cannot finish without it, so messages cannot pile up at
// the peer. This costs less than MPI_Issend, whose answer leaves only once the data has come.
#pragma once

#include "transport/proxy/segments.hpp"

namespace ms::proxy {

enum class ClearToSend : std::uint8_t {
  kNone,
  kBeforeFinishing,
  // For pipes, as MPI may send eagerly into a link that the receiver is using for another piece.
  kBeforeSending,
};

class Transfer {
 public:
  Transfer(RequestQueue& line, Window& window) : line_(line), window_(window) {}

  void send(std::span<std::byte> data, ClearToSend clearance);
  void receive(std::span<std::byte> room, ClearToSend clearance);

  // Returns whether segments moved, in which case more will soon follow.
  bool advance();
  [[nodiscard]] bool is_under_way() const { return stage_ != Stage::kIdle; }
  [[nodiscard]] bool is_among_segments() const { return inflow_ || outflow_; }

  void abandon();  // Ends the transfer. Any pending MPI requests stay with the RequestQueue.

 private:
  enum class Stage : std::uint8_t {
    kIdle,
    kAwaitingClearance,
    kSendingSegments,
    kAwaitingData,
    kReceivingSegments,
    kFlushing,
  };

  [[nodiscard]] bool is_large() const { return data_.size() > kLargestSmallMessage; }
  void take_clearance();
  void send_now();
  void clear_sender();

  RequestQueue& line_;
  Window& window_;
  Stage stage_ = Stage::kIdle;
  std::span<std::byte> data_;
  bool is_segmented_ = false;
  bool has_sent_ = false;
  bool owes_clearance_ = false;
  bool skips_a_poll_ = false;
  std::optional<Window::Flow> flow_;
  std::optional<SegmentSender> outflow_;
  std::optional<SegmentReceiver> inflow_;
};

}  // namespace ms::proxy
