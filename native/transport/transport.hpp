// The interface of every transport: a Transport opens Channels, and each Channel yields a Lane.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "base/payload.hpp"
#include "base/place.hpp"
#include "base/wire.hpp"
#include "transport/arming.hpp"
#include "transport/lane.hpp"

namespace ms {

// What makes it safe for a message to leave. The last two are MS_READY and MS_ALTERNATING.
enum class Mode : std::uint8_t {
  kStandard,  // the send waits for the receiver's start
  kReady,
  kAlternating
};

enum class Direction : std::uint8_t { kSend, kReceive };

// One side of a message, as its own rank knows it.
struct Message {
  Direction direction = Direction::kSend;
  int peer = 0;
  Mode mode = Mode::kStandard;  // a receive learns of a ready send only from the Terms
  bool is_in_first_round = true;
  bool is_in_last_round = true;
  bool is_read_only = false;
  bool may_be_pulled = false;  // the receiver may read the sender's buffer in place
  bool is_pipe = false;        // A pipe has no payload, and `bytes` is its largest piece.
  bool is_part = false;  // A kernel sends it in one piece, and so must find no gate in its way.
  bool is_later_part = false;  // not the first of its request
  Place place;
  Payload payload;
  std::size_t bytes = 0;
  std::shared_ptr<void> lease;  // the payload stays valid for as long as somebody holds this

  // For pipes that may share ports: the `bytes` of each such pipe, and this one's index among them.
  std::shared_ptr<const std::vector<std::size_t>> pipes;
  std::uint32_t pipe_index = 0;

  [[nodiscard]] bool is_send() const { return direction == Direction::kSend; }
};

// What both ends have agreed on: the sender's size and mode, or for a pipe the smaller piece size.
struct Terms {
  std::size_t bytes = 0;
  Mode mode = Mode::kStandard;
  bool is_pipe = false;
  bool is_part = false;
};

// One end of a matched message. Matching takes a single exchange, so an end is opened knowing
// nothing of the other, and may be dropped without ever being connected.
class Channel : NonCopyable {
 public:
  virtual ~Channel() = default;

  // Returns what the other end must pass to connect().
  [[nodiscard]] virtual Bytes address() const = 0;

  virtual Lane connect(const Terms& terms, std::string_view peer_address) = 0;

  // Describes how the bytes travel, for the user to read.
  [[nodiscard]] virtual std::string method() const = 0;

  // Called while the lane is stuck. Throws if the lane is known never to move again.
  virtual void check() = 0;

  [[nodiscard]] virtual Arming arming() const { return {}; }

  // Tells an armed pipe which pieces pass through its port in each start after the first `starts`.
  virtual void expect_pieces(std::uint64_t /*starts*/, std::vector<Piece>&& /*pieces*/) {}
  // After the first, each start goes on with the pieces that the second gives, up to the last call.
  virtual void expect_more_pieces() {}
  virtual void add_pieces(std::vector<Piece>&& /*pieces*/, bool /*ends_start*/) {}
  // Whether a real NIC will idle until add_pieces() is called for a start that is enqueued.
  [[nodiscard]] virtual bool awaits_pieces() const { return false; }

  // Adapts the lane of an empty message, which was matched for the host, to run at `place`. The
  // caller has dropped the lane's doorbell pages.
  virtual void move_to(Place /*place*/, Lane& /*lane*/) {}

  // Some lanes can finish although their transfer failed. Their verify() is called before the host
  // is told that work has finished, and throws in that case.
  [[nodiscard]] virtual bool needs_verifying() const { return false; }
  virtual void verify() {}

  // Some senders cannot cancel a message. may_outlive_sender() says that this end may receive one
  // after its sender has hung up. On that sender, abandoned_start() is the start in question, or 0.
  [[nodiscard]] virtual bool may_outlive_sender() const { return false; }
  [[nodiscard]] virtual std::uint64_t abandoned_start() const { return 0; }

  // Stops this end for good, on any thread. The lane's memory stays valid. Returns whether the
  // other end's check() will notice by itself.
  virtual bool hang_up() noexcept = 0;

  // After hang_up(), tells whether a transfer that was under way is still writing the payload.
  [[nodiscard]] virtual bool is_being_written() { return false; }
};

inline Error peer_hung_up(int peer) {
  return Error(MS_ERR_PEER, "rank ", peer, " has freed its end, aborted or failed");
}

class Transport : NonCopyable {
 public:
  static constexpr std::uint64_t kUsualParts = 64;

  virtual ~Transport() = default;

  [[nodiscard]] virtual std::string_view name() const = 0;

  [[nodiscard]] virtual std::string describe() const { return {}; }

  // Throws, with the cause and the remedy, if the transport cannot carry the message.
  virtual std::shared_ptr<Channel> open(const Message& message) = 0;

  // Lowers the number of channels that a partitioned request would like to what it may have. The
  // result keeps room for them until it is dropped.
  virtual std::shared_ptr<void> allot(std::uint64_t& channels, Place /*place*/) {
    channels = std::min(channels, kUsualParts);
    return nullptr;
  }

  // Call this once all the channels have hung up, and repeat until it returns true.
  virtual bool shut_down() { return true; }
};

}  // namespace ms
