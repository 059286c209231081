// The interface that every transport implements.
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
  int peer_process = 0;         // if it is known to be on this machine
  Mode mode = Mode::kStandard;  // a receive learns of a ready send only from the Terms
  bool is_in_first_round = true;
  bool is_in_last_round = true;
  bool is_read_only = false;
  bool may_be_pulled = false;  // the receiver may read the sender's buffer in place
  bool is_pipe = false;        // then it has no payload, and `bytes` is the most in a piece
  Place place;
  Payload payload;
  std::size_t bytes = 0;
  std::shared_ptr<void> lease;  // the payload stays valid for as long as somebody holds this

  // If it is a pipe that may take turns with others: the `bytes` of all, and its place among them.
  std::shared_ptr<const std::vector<std::size_t>> pipes;
  std::uint32_t pipe_index = 0;

  [[nodiscard]] bool is_send() const { return direction == Direction::kSend; }
};

// What the two sides have settled on: the sender's size and mode, or a pipe's smaller piece.
struct Terms {
  std::size_t bytes = 0;
  Mode mode = Mode::kStandard;
  bool is_pipe = false;
};

// One end of a matched message. Matching takes a single exchange, so an end is opened knowing
// nothing of the other, and may be dropped without ever being connected.
class Channel {
 public:
  Channel() = default;
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  // What the other end needs in order to connect.
  [[nodiscard]] virtual Bytes address() const = 0;

  virtual Lane connect(const Terms& terms, std::string_view peer_address) = 0;

  // How the bytes travel, for the user to read.
  [[nodiscard]] virtual std::string method() const = 0;

  // Called while the lane is stuck. Throws if it is known that it will never move again.
  virtual void check() = 0;

  [[nodiscard]] virtual Arming arming() const { return {}; }

  // For a pipe that needs arming: what goes through its port in each start after the first
  // `starts`.
  virtual void expect_pieces(std::uint64_t /*starts*/, std::vector<Piece>&& /*pieces*/) {}

  // An empty message was matched for the host, and is going to run elsewhere. The lane has given up
  // its registers.
  virtual void move_to(Place /*place*/, Lane& /*lane*/) {}

  // Where a lane can finish although its transfer failed: called before the host is told that work
  // has finished, and throws if that is so.
  [[nodiscard]] virtual bool needs_verifying() const { return false; }
  virtual void verify() {}

  // Where a sender cannot take back a message: whether this end may get one after its sender has
  // hung up, and, of a sender that has, the start which it left in that state.
  [[nodiscard]] virtual bool may_outlive_sender() const { return false; }
  [[nodiscard]] virtual std::uint64_t abandoned_start() const { return 0; }

  // Stops this end for good, on any thread. The lane's memory stays valid. Returns whether the
  // other end's check() will notice by itself.
  virtual bool hang_up() noexcept = 0;

  // Once it has hung up: whether a transfer that was under way is still writing the payload.
  [[nodiscard]] virtual bool is_being_written() { return false; }
};

inline Error peer_hung_up(int peer) {
  return Error(MS_ERR_PEER, "rank ", peer, " has freed its end, aborted or failed");
}

class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  [[nodiscard]] virtual std::string_view name() const = 0;

  [[nodiscard]] virtual std::string describe() const { return {}; }

  // Throws, with the cause and the remedy, if it cannot carry the message.
  virtual std::shared_ptr<Channel> open(const Message& message) = 0;

  // Once its channels have hung up; repeat until true.
  virtual bool shut_down() { return true; }
};

}  // namespace ms
