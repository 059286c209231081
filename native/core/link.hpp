// A link is one end of a request's message or pipe. It makes the offer, checks the peer's offer,
// and connects a channel. The matcher's lock guards it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/record.hpp"
#include "transport/transport.hpp"

namespace ms {

// The transports that may carry a message, best first.
struct Routing {
  std::vector<Transport*> transports;
  std::string reason;
  std::string refusal;  // why a better transport is unavailable
};

class Link {
 public:
  enum class State : std::uint8_t { kNew, kOffered, kConnected, kFailed, kClosed };

  // `what` names the link in errors, as in "send to rank 3, tag 0".
  Link(Message message, Key key, std::string element, std::string what)
      : message_(std::move(message)),
        key_(key),
        element_(std::move(element)),
        what_(std::move(what)) {}

  // Sizes a pipe for a message, before open(). `is_fixed` says that every start has that message.
  void add_to_pipe(const Payload& payload, bool is_fixed);

  // Appends this pipe's piece size to `pipes`. Call it after add_to_pipe(), and before any open().
  void list_among(const std::shared_ptr<std::vector<std::size_t>>& pipes);

  // Makes this the first offer of a partitioned request, before open(). It gets no channel.
  void introduce(std::uint64_t parts, std::uint64_t most_groups) {
    offer_.parts = parts;
    offer_.most_groups = most_groups;
  }
  // Once that is connected, these return the sender's parts, and the groups that both ends allow.
  [[nodiscard]] std::uint64_t sender_parts() const { return offer_.parts; }
  [[nodiscard]] std::uint64_t most_groups() const { return offer_.most_groups; }

  [[nodiscard]] std::uint32_t pipe_index() const { return message_.pipe_index; }
  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] const Key& key() const { return key_; }
  [[nodiscard]] const std::string& what() const { return what_; }
  [[nodiscard]] bool is_send() const { return message_.is_send(); }
  [[nodiscard]] const std::optional<Error>& error() const { return error_; }

  // These do not change once the link is connected.
  [[nodiscard]] Lane& lane() { return lane_; }
  // Returns the lane that takes one message through this pipe.
  [[nodiscard]] Lane lane_for(const Payload& payload) const;
  [[nodiscard]] const std::shared_ptr<Channel>& channel() const { return channel_; }
  [[nodiscard]] const std::string& route() const { return route_; }
  [[nodiscard]] const Terms& terms() const { return terms_; }

  // Opens a channel on every transport that accepts the message.
  const Offer& open(const Routing& routing);

  // Both ranks see the same two offers, and so come to the same transport or the same error.
  // Returns false if it failed for a reason that the peer cannot know.
  bool connect(int rank, const Offer& theirs);

  void fail(const Error& error);

  // Returns whether the peer's transport will notice the close without a control message.
  bool close() noexcept;

  std::uint64_t id = 0;
  std::uint64_t peer_id = 0;
  std::optional<Notice> peer_notice;  // known once the peer has closed its end
  std::vector<Stop> peer_stops;       // the latest few

 private:
  void check_agreement(int rank, const Offer& theirs) const;
  [[nodiscard]] std::string refusals(int rank, const Offer& theirs) const;

  Message message_;
  Key key_;
  std::string element_;
  std::string what_;

  State state_ = State::kNew;
  Offer offer_;
  std::vector<std::shared_ptr<Channel>> candidates_;  // one for each of the offer's routes
  std::string reason_;
  std::optional<Error> error_;

  std::shared_ptr<Channel> channel_;
  Lane lane_;
  std::string route_;
  Terms terms_;
};

}  // namespace ms
