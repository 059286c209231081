// The stream raises a flag for each start, software turns that into an MPI call, and raises
// another flag when MPI has finished. That software is the standby thread, unless a host stream is
// waiting for the channel and drives it itself.
//
// MPI may send a piece of a pipe eagerly, into a link that the receiver is using for another. So
// each waits for an empty message from the receiver: clear to send.
#include "transport/proxy.hpp"

#include <algorithm>
#include <mutex>
#include <optional>
#include <unordered_set>
#include <utility>

#include "base/progress_thread.hpp"
#include "transport/wire_buffer.hpp"

namespace ms {
namespace {

constexpr std::size_t kLargestPart = std::size_t{1} << 30;  // MPI 3 counts in ints

struct ProxyFlags {
  alignas(kCacheLine) std::uint64_t started;
  std::uint64_t length;  // of a pipe's piece
  alignas(kCacheLine) std::uint64_t finished;
};

class ProxyChannel;

class ProxyTransport final : public Transport, private ProgressThread::Client {
 public:
  explicit ProxyTransport(const Mpi& mpi) : mpi_(mpi) { ProgressThread::standby().add(this); }
  ~ProxyTransport() override { ProgressThread::standby().remove(this); }

  [[nodiscard]] std::string_view name() const override { return "proxy"; }
  std::shared_ptr<Channel> open(const Message& message) override;
  bool shut_down() override { return attend() == Need::kNothing; }

  // Has the standby drive a channel, and keep it alive, until it needs no more.
  void watch(std::shared_ptr<ProxyChannel> channel);

  int take_tag();
  void return_tag(int tag);

 private:
  Need attend() noexcept override;

  const Mpi& mpi_;
  std::mutex tags_mutex_;
  std::unordered_set<int> tags_in_use_;
  int last_tag_ = Mpi::kFirstFreeTag - 1;
  std::mutex watched_mutex_;
  std::vector<std::shared_ptr<ProxyChannel>> watched_;
  std::size_t next_watched_ = 0;
};

class ProxyChannel final : public Channel,
                           public Driver,
                           public std::enable_shared_from_this<ProxyChannel> {
 public:
  ProxyChannel(ProxyTransport& transport, const Mpi& mpi, const Message& message)
      : transport_(transport),
        mpi_(mpi),
        message_(message),
        tag_(message.is_send() && !message.is_pipe ? 0 : transport.take_tag()) {}

  ~ProxyChannel() override {
    if (tag_ != 0) transport_.return_tag(tag_);
  }

  [[nodiscard]] Bytes address() const override { return Writer().put(tag_).take(); }

  Lane connect(const Terms& terms, std::string_view peer_address) override {
    terms_ = terms;
    if (message_.is_send() || message_.is_pipe) {
      peer_tag_ = Reader(peer_address).get<int>();
      if (peer_tag_ < Mpi::kFirstFreeTag || peer_tag_ > mpi_.tag_limit()) throw Reader::damaged();
    }
    const WireBuffer& buffer = buffer_.emplace(message_, false);  // the MPI need not know GPUs
    memory_ = buffer.memory();
    requests_.reserve(terms.bytes / kLargestPart + 2);

    Lane lane = buffer.lane(message_, terms);
    lane.driver = this;
    lane.host_memory.push_back({flags_.span()});
    if (message_.is_send()) {
      lane.signal.flag = &flags_->started;
      lane.close.flag = &flags_->finished;
      if (message_.is_pipe) {
        lane.gate = {.flag = &flags_->finished, .lag = 1};
        lane.length = &flags_->length;
      }
    } else {
      lane.open.flag = &flags_->started;
      lane.gate.flag = &flags_->finished;
    }
    if (is_always_posted()) {
      drive();
      keep_watched();
    }
    return lane;
  }

  [[nodiscard]] std::string method() const override {
    return buffer_ ? buffer_->method("MPI") : "";
  }

  void check() override {
    const std::scoped_lock lock(mutex_);
    if (error_) throw Error(*error_);
  }

  [[nodiscard]] bool needs_verifying() const override { return may_outlive_sender(); }
  [[nodiscard]] bool may_outlive_sender() const override {
    return !message_.is_send() && !message_.is_pipe;
  }
  [[nodiscard]] std::uint64_t abandoned_start() const override { return abandoned_start_; }

  bool hang_up() noexcept override {
    bool is_pending = false;
    {
      const std::scoped_lock lock(mutex_);
      if (std::exchange(has_hung_up_, true)) return false;
      // A send cannot be cancelled. Its peer discards it when the communicator closes.
      guarded([&] {
        for (Pending& pending : requests_) {
          if (pending.is_receive) mpi_.cancel(pending.request);
        }
        reap();
      });
      is_pending = !requests_.empty();
      if (is_pending && message_.is_send() && buffer_ && !buffer_->is_staged() &&
          terms_.bytes > 0) {
        abandoned_start_ = posted_;
      }
    }
    if (is_pending) keep_watched();
    return false;
  }

  void drive() noexcept override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    guarded([&] {
      if (!requests_.empty()) reap();
      // Acquire: orders the stream's packing before MPI reads the buffer.
      const bool is_due = __atomic_load_n(&flags_->started, __ATOMIC_ACQUIRE) > posted_;
      if (requests_.empty() && !has_hung_up_ && (is_due || is_always_posted())) post();
    });
  }

  [[nodiscard]] bool is_over() {
    const std::scoped_lock lock(mutex_);
    return has_hung_up_ && requests_.empty();
  }

 private:
  struct Pending {
    Mpi::Handle request;
    bool is_receive;
  };

  // A message that needs no handshake may be sent before its receive starts, and must then finish.
  [[nodiscard]] bool is_always_posted() const {
    return !message_.is_send() && terms_.mode != MS_MODE_STANDARD;
  }

  void keep_watched() {
    if (!is_watched_.exchange(true)) transport_.watch(shared_from_this());
  }

  template <class Body>
  void guarded(Body body) noexcept {
    if (error_) return;
    try {
      body();
    } catch (const Error& error) {
      error_ = error;
      // MPI may still have other parts in hand, so their memory must never be freed.
      if (requests_.size() > 1) kept_for_mpi_ = shared_from_this();
      requests_.clear();
    }
  }

  void post() {
    ++posted_;
    if (message_.is_pipe) return post_piece();
    const std::size_t offset =
        message_.is_send() ? 0 : WireBuffer::offset_at_receiver(terms_, posted_);
    std::size_t done = 0;
    do {
      const auto part = memory_.subspan(offset + done, std::min(terms_.bytes - done, kLargestPart));
      done += part.size();
      if (!message_.is_send()) {
        receive(part);
      } else if (terms_.mode == MS_MODE_STANDARD) {
        // Synchronous, as on every transport, so a sender cannot pile messages up at its peer.
        requests_.push_back({mpi_.send_synchronous(part, message_.peer, peer_tag_), false});
      } else {
        send(part);
      }
    } while (done < terms_.bytes);
  }

  void post_piece() {
    awaits_clearance_ = message_.is_send();
    receive(memory_.first(awaits_clearance_ ? 0 : terms_.bytes));
    if (!awaits_clearance_) send({});
  }

  void send(std::span<const std::byte> part) {
    requests_.push_back({mpi_.send(part, message_.peer, peer_tag_), false});
  }

  void receive(std::span<std::byte> part) {
    requests_.push_back({mpi_.receive(part, message_.peer, tag_), true});
  }

  void reap() {
    while (!requests_.empty() && mpi_.test(requests_.back().request)) requests_.pop_back();
    if (!requests_.empty() || has_hung_up_) return;
    if (std::exchange(awaits_clearance_, false)) return send(memory_.first(flags_->length));
    // Release: orders MPI's use of the buffer before the stream's.
    __atomic_store_n(&flags_->finished, posted_, __ATOMIC_RELEASE);
  }

  ProxyTransport& transport_;
  const Mpi& mpi_;
  Message message_;
  int tag_;  // on which this end receives, if it does; this channel's alone
  int peer_tag_ = 0;
  Terms terms_;
  std::optional<WireBuffer> buffer_;
  std::span<std::byte> memory_;
  std::atomic<bool> is_watched_{false};

  FlagPage<ProxyFlags> flags_;

  std::mutex mutex_;
  std::uint64_t posted_ = 0;
  std::vector<Pending> requests_;
  bool awaits_clearance_ = false;
  bool has_hung_up_ = false;
  std::atomic<std::uint64_t> abandoned_start_{0};
  std::optional<Error> error_;
  std::shared_ptr<ProxyChannel> kept_for_mpi_;
};

std::shared_ptr<Channel> ProxyTransport::open(const Message& message) {
  return std::make_shared<ProxyChannel>(*this, mpi_, message);
}

// Tags go round, so one that an abandoned message still carries is not used again for a long time.
int ProxyTransport::take_tag() {
  const std::scoped_lock lock(tags_mutex_);
  if (std::cmp_greater(tags_in_use_.size(), mpi_.tag_limit() - Mpi::kFirstFreeTag)) {
    throw Error(MS_ERR_TRANSPORT, "all ", mpi_.tag_limit(), " of MPI's tags are in use");
  }
  do {
    last_tag_ = last_tag_ < mpi_.tag_limit() ? last_tag_ + 1 : Mpi::kFirstFreeTag;
  } while (!tags_in_use_.insert(last_tag_).second);
  return last_tag_;
}

void ProxyTransport::return_tag(int tag) {
  const std::scoped_lock lock(tags_mutex_);
  tags_in_use_.erase(tag);
}

void ProxyTransport::watch(std::shared_ptr<ProxyChannel> channel) {
  {
    const std::scoped_lock lock(watched_mutex_);
    watched_.push_back(std::move(channel));
  }
  ProgressThread::standby().alert();
}

// Any one call makes MPI progress them all, so a visit takes only a few, in turn.
Need ProxyTransport::attend() noexcept {
  constexpr std::size_t kPerVisit = 32;
  const std::scoped_lock lock(watched_mutex_);
  for (std::size_t left = std::min(kPerVisit, watched_.size()); left > 0; --left) {
    auto& channel = watched_[++next_watched_ % watched_.size()];
    channel->drive();
    if (channel->is_over()) {
      std::swap(channel, watched_.back());
      watched_.pop_back();
    }
  }
  return watched_.empty() ? Need::kNothing : Need::kWatch;
}

}  // namespace

std::unique_ptr<Transport> make_proxy_transport(const Mpi& mpi) {
  return std::make_unique<ProxyTransport>(mpi);
}

}  // namespace ms
