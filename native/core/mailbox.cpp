#include "core/mailbox.hpp"

namespace ms {

void Mailbox::post(int peer, const Bytes& message) {
  constexpr std::size_t kEagerBytes = 3584;  // A longer message might wait for its receiver.
  correspondents_.insert(peer);
  ControlMessage*& batch = unsent_[peer];
  if (batch == nullptr || batch->bytes.size() + message.size() > kEagerBytes) {
    batch = &outgoing_.emplace_back(ControlMessage{peer});
  }
  batch->bytes += Writer().put_text(message).take();
}

bool Mailbox::flush() {
  unsent_.clear();
  auto unsent = outgoing_.end();
  while (unsent != outgoing_.begin() && !std::prev(unsent)->request) --unsent;
  for (; unsent != outgoing_.end(); ++unsent) {
    ControlMessage& message = *unsent;
    const auto bytes = std::as_bytes(std::span(message.bytes));
    message.request = message.is_goodbye ? mpi_.send_synchronous(bytes, message.peer, tag_)
                                         : mpi_.send(bytes, message.peer, tag_);
  }
  while (!outgoing_.empty()) {
    auto& request = outgoing_.front().request;
    if (!request || !mpi_.test(*request)) return false;
    outgoing_.pop_front();
  }
  return true;
}

std::optional<Bytes> Mailbox::receive() {
  if (arrived_.empty()) {
    const std::optional<Bytes> batch = receive(tag_);
    if (!batch) return std::nullopt;
    std::deque<Bytes> messages;  // A damaged batch gives none.
    for (Reader reader(*batch); !reader.is_done();) {
      if (messages.emplace_back(reader.get_text()).empty()) throw Reader::damaged();
    }
    arrived_ = std::move(messages);
  }
  Bytes message = std::move(arrived_.front());
  arrived_.pop_front();
  return message;
}

std::optional<Bytes> Mailbox::receive(int tag) {
  for (;;) {
    if (!incoming_) {
      // MPI's probe may only fetch a message from the network, and leave it for the next probe.
      auto arrival = mpi_.probe(tag);
      if (!arrival) arrival = mpi_.probe(tag);
      if (!arrival) return std::nullopt;
      ControlMessage& message = incoming_.emplace();
      message.bytes.resize(arrival->bytes);
      message.request = mpi_.receive(message.bytes.data(), *arrival);
    }
    if (!incoming_->request || !mpi_.test(*incoming_->request)) return std::nullopt;
    Bytes bytes = std::move(incoming_->bytes);
    incoming_.reset();
    if (!bytes.empty()) return bytes;  // an empty message is a goodbye
  }
}

// Until every rank is closing, discarding a message would tell its sender that it had arrived.
bool Mailbox::agree_to_close() {
  if (all_are_closing_) return true;
  if (!flush() || !pass_barrier()) return false;
  barrier_.reset();
  all_are_closing_ = true;
  return true;
}

// A goodbye is a synchronous send and messages do not overtake, so once our goodbyes complete, all
// that we ever sent has been received. The barrier shows that this holds for every rank.
bool Mailbox::close() {
  for (const int peer : correspondents_) outgoing_.push_back({peer, {}, true, {}});
  correspondents_.clear();
  while (receive(mpi_.any_tag())) {
  }
  return flush() && pass_barrier() && !incoming_;
}

bool Mailbox::pass_barrier() {
  if (!barrier_) barrier_ = mpi_.barrier();
  return mpi_.test(*barrier_);
}

}  // namespace ms
