// A stream on top of the user's CUDA or HIP stream. Commands go into it at once, as launches of our
// one kernel. An event is recorded now and then, to tell the host how far the stream has come.
#include "stream/stream.hpp"

#include <cstdio>
#include <deque>
#include <thread>
#include <tuple>

#include "base/backoff.hpp"
#include "gpu/deferred_free.hpp"
#include "gpu/flag_pool.hpp"
#include "stream/gpu/looper.hpp"
#include "stream/gpu/monitor.hpp"

namespace ms {
namespace gpu {
namespace {

using Op = Command::Op;

// A driver blocks its caller at twice this many operations, out of reach of time-outs and Ctrl-C.
constexpr std::uint64_t kBacklog = 512;
static_assert(kBacklog <= Looper::kOperations * ms_device::kMostLoops);
constexpr std::uint64_t kOperationsPerMarker = 32;
// No copy between GPUs takes this long, so a peer that is still in the middle of one has died.
constexpr Duration kLongestWrite = 10s;

class GpuStream final : public Stream, private Monitor::Owner, private BlockingStream {
 public:
  GpuStream(Place place, Handle stream, Duration timeout, std::function<void()> on_failure)
      : Stream(place, timeout),
        stream_(Api::of(place.vendor).native(stream)),
        capture_stream_(is_legacy_stream(stream) ? own_stream(place, Purpose::kCapture) : stream),
        on_failure_(std::move(on_failure)),
        flag_pool_(hold_flag_pool(place)),
        state_(StreamState::make(place, is_captured() ? std::nullopt : std::optional(stream_))),
        launcher_(place, stream_, *state_),
        looper_(*this, stream_, *state_),
        monitor_(*this, *state_->status, timeout, track_.get()) {
    add_blocking_stream(this);
  }

  ~GpuStream() override { remove_blocking_stream(this); }

  bool has_room(std::size_t) override {
    if (failure() != nullptr) return true;
    const std::scoped_lock lock(mutex_);
    if (operations_ - operations_done_ >= kBacklog) poll();
    return operations_ - operations_done_ < kBacklog;
  }

  [[nodiscard]] std::uint64_t most_replays() const override { return kOperationsPerMarker; }

  void submit(std::span<const Command> commands) override {
    if (commands.empty()) return;
    std::uint64_t operations = 0;
    try {
      if (failure() == nullptr) operations = run(commands);
      const std::scoped_lock lock(mutex_);
      submitted_ += commands.size();
      operations_ += operations;
      if (failure() != nullptr) return;
      const bool is_event = commands.front().op == Op::kEvent;
      const bool is_due = operations_ - marked_ >= kOperationsPerMarker;
      // Other threads cannot query a per-thread default stream, and so depend on its events.
      if (is_event || is_due || is_per_thread_stream(stream_)) mark();
    } catch (const Error& error) {
      fail(error);
    }
  }

  std::unique_ptr<Recording> record(bool by_caller) override {
    const std::scoped_lock lock(mutex_);
    poll();  // HIP cannot query events during the capture
    return std::make_unique<Capture>(place(), capture_stream_, *state_, is_recording_, by_caller);
  }

  [[nodiscard]] void* capture_stream() const override { return capture_stream_; }
  void divert(void* stream) override { diverted_to_ = stream; }

  std::uint64_t find_foreign_capture() override {
    if (!is_on_this_thread()) {
      throw Error(MS_ERR_USAGE,
                  "the queue has another thread's default stream, which this one cannot use");
    }
    enqueuer_ = std::this_thread::get_id();
    target_ = diverted_to_ != nullptr ? diverted_to_ : stream_;
    const CaptureState capture = On(place())->capture_of(target_);
    if (capture.is_captured && capture.id == 0) {
      throw Error(
          MS_ERR_USAGE,
          is_legacy_stream(target_)
              ? "the default stream cannot be used while a blocking stream is being captured"
              : "the stream is being captured by somebody else, and that capture has failed");
    }
    return capture.id;
  }

  std::unique_ptr<Recording> join_foreign_capture() override {
    return std::make_unique<ForeignCapture>(place(), target_, monitor_);
  }

  [[nodiscard]] bool has_foreign_graphs() const override { return monitor_.has_foreign_graphs(); }

  void call_back(std::function<void()>&& function) override {
    using Function = std::function<void()>;
    const auto call = [](void* own) {
      (*std::unique_ptr<Function>(static_cast<Function*>(own)))();
    };
    if (failure() != nullptr) return;
    const On api(place());
    auto own = std::make_unique<Function>(std::move(function));
    if (has_succeeded(api->launch_host_function(stream_, call, own.get())))
      std::ignore = own.release();
    const std::scoped_lock lock(mutex_);
    ++operations_;
  }

  void release(const Executable& executable) override {
    if (const auto* image = dynamic_cast<const Image*>(&executable)) monitor_.release(*image);
  }

  [[nodiscard]] Ticket submitted() const override { return submitted_; }

  Ticket completed() override {
    const std::scoped_lock lock(mutex_);
    if (completed_ < submitted_) poll();
    return completed_;
  }

  void await(Ticket ticket, Duration patience) override {
    if (poll_until(patience, [&] { return completed() >= ticket; })) return;
    const bool is_own_capture = enqueuer_ == std::this_thread::get_id() && hides_events();
    if (is_own_capture && patience > Duration::zero() && failure() == nullptr) {
      throw Error(MS_ERR_USAGE,
                  "HIP cannot tell whether an event has come while its stream is being captured; "
                  "wait for it before the capture begins");
    }
  }

  void await_room(Duration patience) override {
    poll_until(patience, [&] {
      const std::scoped_lock lock(mutex_);
      poll();
      return operations_ - operations_done_ <= kBacklog / 2;
    });
  }

  bool await_all(Duration patience) override {
    if (failure() == nullptr && is_captured()) {
      throw Error(MS_ERR_USAGE, "the queue cannot be waited for, as its stream is being captured");
    }
    const bool has_run = poll_until(patience, [&] {
      const std::scoped_lock lock(mutex_);
      return settle() && failure() == nullptr;
    });
    if (has_run && has_foreign_graphs()) run_deferred_frees(true);
    return has_run;
  }

  bool has_stopped() override {
    const std::scoped_lock lock(mutex_);
    if (!stopped_ && failure() != nullptr)
      stopped_ = looper_.is_idle() && settle() && has_revoked();
    return stopped_;
  }

  bool has_left_requests() override { return is_recording_ || has_stopped(); }

  [[nodiscard]] std::string describe() const override { return monitor_.describe(); }

 private:
  struct Marker {
    Ticket ticket;
    std::uint64_t operations;
    std::shared_ptr<Event> event;
  };
  struct Followed {
    Ticket own_ticket;
    const GpuStream* stream;
    Ticket ticket;
  };

  [[nodiscard]] bool is_on_this_thread() const {
    return !is_per_thread_stream(stream_) || std::this_thread::get_id() == creator_;
  }

  [[nodiscard]] bool is_captured() const {
    return is_on_this_thread() && On(place())->is_captured(stream_);
  }

  // On ROCm 6.2, querying an earlier event would invalidate the capture.
  [[nodiscard]] bool hides_events() const {
    return place().vendor == MS_HIP && (is_recording_ || is_captured());
  }

  void prepare(Image& image) {
    image.upload(stream_);
    monitor_.adopt(image);
  }

  // Returns how many operations the commands have put into the stream.
  std::uint64_t run(std::span<const Command> commands) {
    const Command& first = commands.front();
    std::uint64_t launches = 0;
    switch (first.op) {
      case Op::kStart:
      case Op::kRing:
        for (const Command& command : commands) {
          if (Image* image = image_of(command)) prepare(*image);
        }
        launches = launcher_.run(commands);
        break;
      case Op::kInstall:
        for (const Command& command : commands) {
          prepare(*image_of(command));
          image_of(command)->install(*command.revision, stream_);
        }
        return 2 * commands.size();
      case Op::kWait:
        launches = launcher_.run(commands);
        break;
      case Op::kReplay:
        if (first.times > 0) note_enqueued(0, first.times);
        return replay(static_cast<const Capture&>(*first.recording), first.times, first.loop);
      case Op::kFollow:
        if (auto* other = dynamic_cast<GpuStream*>(first.other))
          return follow(*other, first.ticket);
        launches = launcher_.follow(monitor_.relay(*first.other, first.ticket));
        break;
      case Op::kKernel:
        note_enqueued(first.name, 0);
        return 1;
      case Op::kEvent:
        return 1;
    }
    monitor_.note_launches(launches);
    return launches;
  }

  // The trace shows only when work was enqueued. The vendor's profiler shows when it ran.
  void note_enqueued(trace::Name kernel, std::uint64_t replays) const {
    if (track_) track_->end(track_->begin(trace::Span::Kind::kEnqueued, kernel, replays));
  }

  std::uint64_t replay(const Capture& capture, std::uint64_t times, Loop* loop) {
    for (Image* image : capture.images()) prepare(*image);
    if (loop != nullptr) {
      monitor_.note_loop(looper_.prepare(*loop));
      looper_.launch(capture, times);
      return Looper::kOperations;
    }
    for (std::uint64_t done = 0; done < times; ++done) {
      monitor_.note_launches(capture.launches());  // first, as the launch may block
      capture.replay(stream_);
    }
    return times;
  }

  // Waits through a driver event and not a flag, because two streams may share one hardware queue.
  std::uint64_t follow(GpuStream& other, Ticket ticket) {
    std::shared_ptr<Event> event;
    {
      const std::scoped_lock lock(other.mutex_);
      for (const Marker& marker : other.markers_) {
        if (marker.ticket == ticket) event = marker.event;
      }
    }
    const On api(place());
    if (event) api->require(api->stream_wait_event(stream_, event->get(), 0), "following an event");
    const std::scoped_lock lock(mutex_);
    followed_.push_back({submitted_ + 1, &other, ticket});
    return 1;
  }

  bool has_succeeded(int status) {
    try {
      Api::of(place().vendor).require(status, "work in the GPU's stream");
    } catch (const Error& error) {
      fail(error);
    }
    return status == 0;
  }

  // The caller holds mutex_ for the functions from here to begin_revoking().
  void mark() {
    markers_.push_back({submitted_, operations_, std::make_shared<Event>(place(), stream_)});
    marked_ = operations_;
  }

  bool has_finished(int status) {
    if (status == kNotReady) return Api::of(place().vendor).tolerate(status);
    has_succeeded(status);
    return true;
  }

  // Marks work as completed, unless the stream has failed: an aborted launch ends like any other.
  void reach(Ticket ticket, std::uint64_t operations) {
    if (const auto misuse = monitor_.find_misuse()) fail(*misuse);
    for (; !followed_.empty() && followed_.front().own_ticket <= ticket; followed_.pop_front()) {
      const Followed& followed = followed_.front();
      if (failure() != nullptr) return;
      if (followed.stream->failure() != nullptr && followed.stream->completed_ < followed.ticket) {
        fail_after(*followed.stream);
      }
    }
    if (failure() != nullptr) return;
    completed_ = ticket;
    operations_done_ = operations;
    while (!markers_.empty() && markers_.front().ticket <= ticket) markers_.pop_front();
  }

  void poll() {
    if (hides_events()) return;
    const On api(place());
    while (!markers_.empty() && failure() == nullptr) {
      if (!has_finished(api->event_query(markers_.front().event->get()))) return;
      reach(markers_.front().ticket, markers_.front().operations);
    }
    if (failure() == nullptr) settle();
  }

  // Returns whether the stream is empty, or false during a capture, which a query would invalidate.
  bool settle() {
    if (is_recording_ || is_captured()) return false;
    const On api(place());
    int status = 0;
    if (is_on_this_thread()) {
      status = api->stream_query(stream_);
    } else if (!markers_.empty()) {
      status = api->event_query(markers_.back().event->get());
    }
    if (!has_finished(status)) return false;
    reach(submitted_, operations_);
    return true;
  }

  // Disables foreign graphs, and revokes buffers that peers write. Returns whether that has ended.
  bool has_revoked() {
    try {
      if (!revocation_) begin_revoking();
      if (!revocation_) return true;
      if (Clock::now() > revoked_at_ + kLongestWrite) {
        monitor_.abort(ms_device::Status::kGiveUpRevoking);
      }
      return has_finished(On(place())->event_query(revocation_->get()));
    } catch (const Error&) {
      return true;  // the GPU has failed, and its memory with it
    }
  }

  void begin_revoking() {
    const auto images = monitor_.revocable_images();
    const auto graphs = monitor_.foreign_graphs();
    if (images.empty() && graphs.empty()) return;
    Handle service = own_stream(place(), Purpose::kService);
    const On api(place());
    static_assert(offsetof(ms_device::Queue, health) == 0);
    const unsigned char health = is_closed() ? ms_device::Queue::kFreed : ms_device::Queue::kFailed;
    for (const auto& graph : graphs) {
      api->require(api->fill(graph->state->queue.get(), health, 1, service), "ending a graph");
    }
    Launcher(place(), service, *state_).revoke(images);
    revocation_.emplace(place(), service);
    revoked_at_ = Clock::now();
  }

  template <class Condition>
  bool poll_until(Duration patience, Condition is_met) {
    const Time deadline = Clock::now() + patience;
    for (Backoff backoff(Backoff::Polls::kMoveData); !is_met(); backoff.pause()) {
      if (has_stopped() || Clock::now() >= deadline) return false;
    }
    return true;
  }

  // The next stuck wait sees the abort word and ends. Our later launches then do nothing.
  void interrupt() override {
    if (!is_interrupted_.exchange(true)) monitor_.abort(ms_device::Status::kGiveUpWaits);
    ProgressThread::shared().wake();
  }

  [[nodiscard]] bool may_block() const override {
    // A user's kernel may be in pwait before any wait of ours has been enqueued.
    const bool may_await_parts = monitor_.has_partitioned() && launcher_.has_unawaited();
    return is_recording_ || (!stopped_ && (may_await_parts || monitor_.has_launches_pending()));
  }

  [[nodiscard]] bool may_block_unseen() const override { return !stopped_ && has_foreign_graphs(); }

  [[nodiscard]] bool has_failed() const override { return failure() != nullptr; }
  [[nodiscard]] bool has_unawaited() const override { return launcher_.has_unawaited(); }
  void give_up(const Error& error) override {
    // A program that replays its own graph may not call us again until it exits.
    if (failure() == nullptr && has_foreign_graphs()) {
      std::ignore = std::fprintf(stderr, "mpistream: a queue with captured graphs has failed: %s\n",
                                 error.what());
    }
    fail(error);
  }
  void give_up_after(const Stream& followed) override { fail_after(followed); }
  void announce_failure() override { on_failure_(); }
  void watch_loops(Time now) override { looper_.watch(now); }

  const std::thread::id creator_ = std::this_thread::get_id();
  Handle stream_;
  Handle capture_stream_;
  std::function<void()> on_failure_;
  std::shared_ptr<void> flag_pool_;
  std::shared_ptr<StreamState> state_;
  Launcher launcher_;
  Looper looper_;
  const std::unique_ptr<trace::Track> track_ = trace::Track::make(true);
  std::atomic<bool> is_recording_{false};
  std::atomic<bool> is_interrupted_{false};

  // Only the submitting thread writes these.
  Handle diverted_to_ = nullptr;
  Handle target_ = nullptr;
  std::atomic<std::thread::id> enqueuer_;

  std::mutex mutex_;
  std::atomic<Ticket> submitted_{0};
  std::atomic<Ticket> completed_{0};
  std::uint64_t operations_ = 0;
  std::uint64_t operations_done_ = 0;
  std::uint64_t marked_ = 0;
  std::deque<Marker> markers_;
  std::deque<Followed> followed_;
  std::optional<Event> revocation_;
  Time revoked_at_{};
  std::atomic<bool> stopped_{false};

  Monitor monitor_;  // last, so that it stops first
};

}  // namespace
}  // namespace gpu

std::unique_ptr<Stream> Stream::on_gpu(ms_vendor vendor, void* handle, Duration timeout,
                                       std::function<void()> on_failure) {
  const Place place{vendor, gpu::Api::of(vendor).device_of_stream(handle)};
  return std::make_unique<gpu::GpuStream>(place, handle, timeout, std::move(on_failure));
}

}  // namespace ms
