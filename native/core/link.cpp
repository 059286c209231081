#include "core/link.hpp"

#include <algorithm>

namespace ms {
namespace {

std::string describe(std::string_view kind, int rank, const Offer& offer) {
  return text("the ", kind, " on rank ", rank, " (", offer.count, " x ", offer.element, ", ",
              offer.bytes, " bytes)");
}

void append_clause(std::string& clauses, std::string_view clause) {
  if (!clauses.empty()) clauses += "; ";
  clauses += clause;
}

}  // namespace

const Offer& Link::open(const Routing& routing) {
  offer_.mode = message_.mode;
  offer_.bytes = message_.bytes;
  offer_.element = element_;
  for (const Region& region : message_.regions) offer_.count += region.bytes() / region.itemsize;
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
  if (send.element != receive.element) throw disagree(" differs in dtype from ");
  if (send.bytes > receive.bytes) throw disagree(" is larger than ");
  if (key_.sequence != 0 && send.bytes != receive.bytes) throw disagree(" is smaller than ");
  if ((send.mode == MS_MODE_ALTERNATING) != (receive.mode == MS_MODE_ALTERNATING)) {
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

  const std::string refused = refusals(rank, theirs);
  for (std::size_t index = 0; index < candidates_.size(); ++index) {
    const std::string& transport = offer_.routes[index].transport;
    const auto route = std::find_if(theirs.routes.begin(), theirs.routes.end(),
                                    [&](const auto& one) { return one.transport == transport; });
    if (route == theirs.routes.end()) continue;
    const Offer& send = is_send() ? offer_ : theirs;
    try {
      lane_ = candidates_[index]->connect({send.bytes, send.mode}, route->address);
    } catch (const Error& error) {
      fail(Error(error.status(), what_, ": ", error.what()));
      return false;
    }
    channel_ = candidates_[index];
    candidates_.clear();
    if (!refused.empty()) append_clause(reason_, refused);
    route_ = text(transport, '\t', what_, ", ", send.bytes, " bytes ", channel_->method(), '\t',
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
