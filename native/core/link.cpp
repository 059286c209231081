#include "core/link.hpp"

#include "base/pages.hpp"

namespace ms {
namespace {

// At this size a piece's latency is small beside its transfer time, even on the fastest links.
constexpr std::size_t kLargestPiece = std::size_t{2} << 20;
constexpr std::size_t kPieceUnit = 2 * kCacheLine;

std::string describe(std::string_view kind, int rank, const Offer& offer) {
  return text("the ", kind, " on rank ", rank, " (", offer.count, " x ", offer.element, ", ",
              offer.bytes, " bytes)");
}

void append_clause(std::string& clauses, std::string_view clause) {
  if (!clauses.empty()) clauses += "; ";
  clauses += clause;
}

}  // namespace

void Link::add_to_pipe(const Payload& payload, bool is_fixed) {
  constexpr std::uint64_t kPrime = 0x100000001B3;
  message_.bytes =
      std::clamp<std::size_t>(round_up(payload.bytes(), kPieceUnit), message_.bytes, kLargestPiece);
  if (!is_fixed) return;
  offer_.count += payload.count();
  offer_.digest = (offer_.digest ^ payload.bytes()) * kPrime;
}

void Link::list_among(const std::shared_ptr<std::vector<std::size_t>>& pipes) {
  message_.pipes = pipes;
  message_.pipe_index = static_cast<std::uint32_t>(pipes->size());
  pipes->push_back(message_.bytes);
}

Lane Link::lane_for(const Payload& payload) const {
  Lane lane = lane_;
  lane.is_piped = true;
  lane.copy = is_send() ? payload.pack(lane.first_slot) : payload.unpack(lane.first_slot);
  lane.bytes = payload.bytes();
  lane.pieces = (lane.bytes + lane.piece_bytes - 1) / lane.piece_bytes;
  return lane;
}

const Offer& Link::open(const Routing& routing) {
  offer_.mode = message_.mode;
  offer_.bytes = message_.bytes;
  offer_.element = element_;
  offer_.count += message_.payload.count();
  reason_ = routing.reason;
  offer_.refusals = routing.transports.empty() ? routing.reason : routing.refusal;
  for (Transport* transport : routing.transports) {
    try {
      auto channel = transport->open(message_);
      offer_.routes.push_back({std::string(transport->name()), channel->address()});
      candidates_.push_back(std::move(channel));
    } catch (const Error& error) {
      append_clause(offer_.refusals, text(transport->name(), ": ", error.what()));
    }
  }
  state_ = State::kOffered;
  return offer_;
}

void Link::check_agreement(int rank, const Offer& theirs) const {
  const Offer& send = is_send() ? offer_ : theirs;
  const Offer& receive = is_send() ? theirs : offer_;
  const auto disagree = [&](std::string_view how) {
    return Error(MS_ERR_MATCH, what_, ": ", describe("send", is_send() ? rank : key_.peer, send),
                 how, describe("receive", is_send() ? key_.peer : rank, receive));
  };
  const bool is_typed = send.element != "byte" && receive.element != "byte";
  if (is_typed && send.element != receive.element) throw disagree(" differs in dtype from ");
  if (message_.is_pipe) {
    if (theirs.bytes == 0 || theirs.bytes % kPieceUnit != 0) throw Reader::damaged();
    if (theirs.mode != offer_.mode) throw Reader::damaged();
    if (send.digest != receive.digest) throw disagree(" differs in its messages' sizes from ");
    return;
  }
  if (send.bytes > receive.bytes) throw disagree(" is larger than ");
  const bool must_be_equal = key_.sequence != 0 || key_.parts != 0;
  if (must_be_equal && send.bytes != receive.bytes) throw disagree(" is smaller than ");
  if (offer_.parts != 0 &&
      (theirs.parts == 0 || theirs.most_groups == 0 || theirs.bytes % theirs.parts != 0)) {
    throw Reader::damaged();
  }
  if ((send.mode == Mode::kAlternating) != (receive.mode == Mode::kAlternating)) {
    throw disagree(" differs in mode from ");
  }
}

std::string Link::refusals(int rank, const Offer& theirs) const {
  std::string both;
  if (!offer_.refusals.empty()) both = text("on rank ", rank, ", ", offer_.refusals);
  if (!theirs.refusals.empty() && theirs.refusals != offer_.refusals) {
    append_clause(both, text("on rank ", key_.peer, ", ", theirs.refusals));
  }
  return both;
}

bool Link::connect(int rank, const Offer& theirs) {
  try {
    check_agreement(rank, theirs);
  } catch (const Error& error) {
    fail(error);
    return true;
  }

  if (offer_.parts != 0) {
    introduce((is_send() ? offer_ : theirs).parts,
              std::min(offer_.most_groups, theirs.most_groups));
    state_ = State::kConnected;
    return true;
  }
  const std::string refused = refusals(rank, theirs);
  for (std::size_t index = 0; index < candidates_.size(); ++index) {
    const std::string& transport = offer_.routes[index].transport;
    const auto route = std::find_if(theirs.routes.begin(), theirs.routes.end(),
                                    [&](const auto& one) { return one.transport == transport; });
    if (route == theirs.routes.end()) continue;
    const Offer& send = is_send() ? offer_ : theirs;
    const std::size_t bytes = message_.is_pipe ? std::min(offer_.bytes, theirs.bytes) : send.bytes;
    terms_ = {bytes, send.mode, message_.is_pipe, message_.is_part};
    try {
      lane_ = candidates_[index]->connect(terms_, route->address);
    } catch (const Error& error) {
      fail(Error(error.status(), what_, ": ", error.what()));
      return false;
    }
    channel_ = candidates_[index];
    candidates_.clear();
    if (!refused.empty()) append_clause(reason_, refused);
    route_ = text(transport, '\t', what_, ", ", message_.is_pipe ? "a pipe with pieces of " : "",
                  message_.is_pipe ? lane_.piece_bytes : bytes, " bytes ", channel_->method(), '\t',
                  reason_);
    state_ = State::kConnected;
    return true;
  }
  fail(Error(MS_ERR_TRANSPORT, what_, ": no transport can carry it: ", refused));
  return true;
}

void Link::fail(const Error& error) {
  error_ = error;
  candidates_.clear();
  state_ = State::kFailed;
}

bool Link::close() noexcept {
  state_ = State::kClosed;
  candidates_.clear();
  return channel_ && channel_->hang_up();
}

}  // namespace ms
