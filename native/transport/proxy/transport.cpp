// The stream raises a flag for each start. drive() turns that into MPI calls, and raises another
// flag when they finish. The progress thread calls it, as does a host stream that is waiting.
#include <algorithm>
#include <mutex>
#include <optional>
#include <unordered_set>
#include <utility>

#include "base/progress_thread.hpp"
#include "transport/proxy/proxy.hpp"
#include "transport/proxy/transfer.hpp"
#include "transport/wire_buffer.hpp"

namespace ms {
namespace {

using proxy::ClearToSend;

struct ProxyFlags {
  alignas(kCacheLine) std::uint64_t started;
  std::uint64_t length;  // of a pipe's piece
  alignas(kCacheLine) std::uint64_t finished;
};

class ProxyChannel;

class ProxyTransport final : public Transport, private ProgressThread::Client {
 public:
  ProxyTransport(const Mpi& mpi, const ms_sharing& sharing) : mpi_(mpi), window_(sharing) {
    ProgressThread::shared().add(this);
  }
  ~ProxyTransport() override { ProgressThread::shared().remove(this); }

  [[nodiscard]] std::string_view name() const override { return "proxy"; }
  std::shared_ptr<Channel> open(const Message& message) override;
  bool shut_down() override { return attend() == Need::kNothing; }

  // Makes the progress thread drive a channel, and keep it alive, until the channel is_over().
  void watch(std::shared_ptr<ProxyChannel> channel);

  int take_tag();
  void return_tag(int tag);

 private:
  Need attend() noexcept override;

  const Mpi& mpi_;
  proxy::Window window_;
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
  ProxyChannel(ProxyTransport& transport, const Mpi& mpi, proxy::Window& window,
               const Message& message)
      : transport_(transport),
        mpi_(mpi),
        message_(message),
        line_(mpi, message.peer, transport.take_tag()),
        transfer_(line_, window) {}

  ~ProxyChannel() override { transport_.return_tag(line_.tag()); }

  [[nodiscard]] Bytes address() const override { return Writer().put(line_.tag()).take(); }

  Lane connect(const Terms& terms, std::string_view peer_address) override {
    terms_ = terms;
    const int peer_tag = Reader(peer_address).get<int>();
    if (peer_tag < Mpi::kFirstFreeTag || peer_tag > mpi_.tag_limit()) throw Reader::damaged();
    line_.connect(peer_tag);
    const WireBuffer& buffer = buffer_.emplace(message_, false);  // MPI need not be GPU-aware.
    memory_ = buffer.memory();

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
      if (transfer_.is_under_way() && message_.is_send() && buffer_ && !buffer_->is_staged() &&
          terms_.bytes > 0) {
        abandoned_start_ = posted_;
      }
      transfer_.abandon();
      guarded([&] {
        line_.cancel();
        line_.drain();
      });
      is_pending = !error_ && line_.pending() > 0;
    }
    if (is_pending) keep_watched();
    return false;
  }

  // A receive that MPI has already matched cannot be cancelled.
  bool is_being_written() override {
    if (message_.is_send() || !buffer_ || buffer_->is_staged()) return false;
    drive();
    const std::scoped_lock lock(mutex_);
    return !error_ && line_.is_receiving();
  }

  bool drive() noexcept override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    bool moved = false;
    if (!lock) return moved;
    guarded([&] {
      if (has_hung_up_) return line_.drain();
      if (!transfer_.is_under_way() && !begin_if_due()) return;
      moved = transfer_.advance();
      if (transfer_.is_under_way()) return;
      // Release: orders MPI's use of the buffer before the stream's.
      __atomic_store_n(&flags_->finished, posted_, __ATOMIC_RELEASE);
      begin_if_due();
    });
    return moved;
  }

  [[nodiscard]] bool is_over() {
    const std::scoped_lock lock(mutex_);
    return has_hung_up_ && (error_ || line_.pending() == 0);
  }

 private:
  // A send with no handshake must be able to finish before its receive starts, so post that early.
  [[nodiscard]] bool is_always_posted() const {
    return !message_.is_send() && terms_.mode != Mode::kStandard;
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
      // MPI may still have other requests in hand, so their memory must never be freed.
      if (line_.pending() > 1 || transfer_.is_among_segments()) kept_for_mpi_ = shared_from_this();
      transfer_.abandon();
    }
  }

  [[nodiscard]] ClearToSend clearance() const {
    if (message_.is_pipe) return ClearToSend::kBeforeSending;
    return terms_.mode == Mode::kStandard ? ClearToSend::kBeforeFinishing : ClearToSend::kNone;
  }

  bool begin_if_due() {
    // Acquire: orders the stream's packing before MPI reads the buffer.
    const bool is_due = __atomic_load_n(&flags_->started, __ATOMIC_ACQUIRE) > posted_;
    if (!is_due && !is_always_posted()) return false;
    ++posted_;
    if (message_.is_send()) {
      transfer_.send(memory_.first(message_.is_pipe ? flags_->length : terms_.bytes), clearance());
    } else {
      const std::size_t offset = WireBuffer::offset_at_receiver(terms_, posted_);
      transfer_.receive(memory_.subspan(offset, terms_.bytes), clearance());
    }
    return true;
  }

  ProxyTransport& transport_;
  const Mpi& mpi_;
  Message message_;
  Terms terms_;
  std::optional<WireBuffer> buffer_;
  std::span<std::byte> memory_;
  std::atomic<bool> is_watched_{false};

  FlagPage<ProxyFlags> flags_;

  std::mutex mutex_;
  std::uint64_t posted_ = 0;
  proxy::RequestQueue line_;
  proxy::Transfer transfer_;
  bool has_hung_up_ = false;
  std::atomic<std::uint64_t> abandoned_start_{0};
  std::optional<Error> error_;
  std::shared_ptr<ProxyChannel> kept_for_mpi_;
};

std::shared_ptr<Channel> ProxyTransport::open(const Message& message) {
  return std::make_shared<ProxyChannel>(*this, mpi_, window_, message);
}

// Tags are taken in a cycle, so the tag of an abandoned message is not reused for a long time.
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
  ProgressThread::shared().alert();
}

// Any MPI call progresses all the channels, so each visit drives only a few of them, in turn.
Need ProxyTransport::attend() noexcept {
  constexpr std::size_t kPerVisit = 32;
  const std::scoped_lock lock(watched_mutex_);
  bool moved = false;
  for (std::size_t left = std::min(kPerVisit, watched_.size()); left > 0; --left) {
    auto& channel = watched_[++next_watched_ % watched_.size()];
    moved |= channel->drive();
    if (channel->is_over()) {
      std::swap(channel, watched_.back());
      watched_.pop_back();
    }
  }
  return watched_.empty() ? Need::kNothing : (moved ? Need::kMore : Need::kWatch);
}

}  // namespace

std::unique_ptr<Transport> make_proxy_transport(const Mpi& mpi, const ms_sharing& sharing) {
  return std::make_unique<ProxyTransport>(mpi, sharing);
}

}  // namespace ms
