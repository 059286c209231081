// A stream runs commands in order, on the host or on a GPU. One thread at a time may submit
// commands. Any thread may call the rest.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/loop.hpp"
#include "stream/program.hpp"

namespace ms {

class Recording;
class Stream;

// Counts a stream's commands: ticket n is reached when the first n have run.
using Ticket = std::uint64_t;

struct Command {
  enum class Op : std::uint8_t {
    kStart,
    kRing,
    kInstall,
    kWait,
    kKernel,
    kReplay,
    kFollow,
    kEvent
  };

  static Command start(Executable* executable) { return {Op::kStart, 0, {executable}, {}}; }
  // Rings a NIC's doorbell, once the starts in its batch have gone as far as they can.
  static Command ring(Executable* executable) { return {Op::kRing, 0, {executable}, {}}; }
  static Command install(Executable* executable, Revision* revision) {
    return {Op::kInstall, 0, {executable}, {.revision = revision}};
  }
  static Command wait(Executable* executable) { return {Op::kWait, 0, {executable}, {}}; }
  // Runs a kernel on the host. On a GPU the user launches the kernel, and this only counts it.
  static Command call(ms_kernel kernel, void* context, trace::Name name, int* time) {
    return {Op::kKernel, name, {.kernel = kernel}, {.context = context}, {.time = time}};
  }
  static Command replay(const Recording* recording, std::uint64_t times, Loop* loop) {
    return {Op::kReplay, 0, {.recording = recording}, {.times = times}, {.loop = loop}};
  }
  // Waits until another stream has reached `ticket`.
  static Command follow(Stream* other, Ticket ticket) {
    return {Op::kFollow, 0, {.other = other}, {.ticket = ticket}};
  }
  static Command event() { return {Op::kEvent, 0, {}, {}}; }

  Op op;
  trace::Name name;  // of a kernel
  union {
    Executable* executable;
    ms_kernel kernel;
    const Recording* recording;
    Stream* other;
  };
  union {
    void* context;
    std::uint64_t times;
    Ticket ticket;
    Revision* revision;
  };
  union {
    int* time;   // a kernel's ms_kernel_time, or null
    Loop* loop;  // if not null, the replays may end early
  };
};

using Sequence = std::vector<Command>;

// Commands that a stream has recorded for replay. Destroying it before finish() discards them.
class Recording : NonCopyable {
 public:
  virtual ~Recording() = default;

  virtual void add(std::span<const Command> commands) = 0;
  virtual void finish() = 0;

  // These two serve a GPU capture that the user began. call_back() adds a host function to the
  // graph, and is_destroyed() says that the graph can never be replayed again.
  virtual void call_back(std::function<void()>&& /*function*/) {}
  [[nodiscard]] virtual bool is_destroyed() const { return false; }
};

class Stream : NonCopyable {
 public:
  // `on_failure` is called soon after a failure, on a thread that holds none of the caller's locks.
  // `find_fault` returns a transport's error on any of the stream's requests, even a finished one,
  // because the awaited peer may itself be waiting for a transfer of ours that was lost.
  using FaultFinder = std::function<std::optional<Error>()>;
  static std::unique_ptr<Stream> on_host(Duration timeout, std::function<void()> on_failure,
                                         FaultFinder find_fault);
  static std::unique_ptr<Stream> on_gpu(ms_vendor vendor, void* handle, Duration timeout,
                                        std::function<void()> on_failure);

  virtual ~Stream() = default;

  [[nodiscard]] Place place() const { return place_; }

  // Returns whether a batch fits in the backlog now. Throws if it can never fit.
  virtual bool has_room(std::size_t commands) = 0;
  // The most replays that one command may ask for.
  [[nodiscard]] virtual std::uint64_t most_replays() const = 0;
  // A batch is starts, rings and waits, in that order; or installs; or one command of another kind.
  virtual void submit(std::span<const Command> commands) = 0;
  // Lets the stream run a few starts on the submitting thread, which must hold no lock.
  virtual void nudge() {}
  // With `by_caller`, the caller begins and ends a GPU's capture, and launches its replays.
  virtual std::unique_ptr<Recording> record(bool by_caller) = 0;
  // Tells the stream that it will not run this executable again.
  virtual void release(const Executable&) {}

  // For a host kernel that waits. It advances the requests in flight, and says if any moved.
  virtual bool advance_in_kernel() { return false; }
  [[nodiscard]] Duration timeout() const { return timeout_; }

  // The next six are for GPU streams only. This one returns the stream that record() captures.
  [[nodiscard]] virtual void* capture_stream() const { return nullptr; }
  // Sends the next work into the capture of another CUDA or HIP stream. Null undoes that.
  virtual void divert(void* /*stream*/) {}
  // Returns the id of the user's capture that the next work would go into, or zero.
  virtual std::uint64_t find_foreign_capture() { return 0; }
  virtual std::unique_ptr<Recording> join_foreign_capture() { return nullptr; }
  [[nodiscard]] virtual bool has_foreign_graphs() const { return false; }
  // Runs a host function in stream order.
  virtual void call_back(std::function<void()>&& /*function*/) {}

  [[nodiscard]] virtual Ticket submitted() const = 0;
  virtual Ticket completed() = 0;

  // These return when the work has run, the stream has stopped, or `patience` has run out.
  virtual void await(Ticket ticket, Duration patience) = 0;
  virtual void await_room(Duration patience) = 0;
  // Also awaits work that the user put straight into the stream. Returns whether all of it has run.
  virtual bool await_all(Duration patience) = 0;

  // Makes the stream skip all later work. Only the first error is kept.
  void fail(const Error& error) {
    std::call_once(first_failure_, [&] {
      error_.emplace(error);
      failure_.store(&*error_, std::memory_order_release);  // orders the error before its pointer
    });
    interrupt();
  }
  // Ends the stream. Any work that is left is skipped, as after a failure.
  void close() {
    if (failure() != nullptr) return;
    is_closed_ = true;
    fail(Error(MS_ERR_USAGE, "the queue was freed"));
  }
  [[nodiscard]] const Error* failure() const {
    return failure_.load(std::memory_order_acquire);  // pairs with fail()
  }
  [[nodiscard]] virtual ms_fault fault() const { return {}; }
  // Whether a failed stream has stopped, and will never touch a command, program or buffer again.
  virtual bool has_stopped() = 0;
  // Whether a failed stream has finished with every request. A user's kernel may still be running.
  virtual bool has_left_requests() = 0;

  [[nodiscard]] virtual std::string describe() const = 0;

 protected:
  Stream(Place place, Duration timeout) : place_(place), timeout_(timeout) {}

  virtual void interrupt() = 0;
  // Whether the stream was ended by close(), and had not failed before.
  [[nodiscard]] bool is_closed() const { return is_closed_; }

  void fail_after(const Stream& followed) {
    fail(Error(MS_ERR_PEER, "this queue waited for an event of a queue that failed: ",
               followed.failure()->what()));
  }

 private:
  Place place_;
  Duration timeout_;
  std::atomic<bool> is_closed_{false};
  std::once_flag first_failure_;
  std::optional<Error> error_;
  std::atomic<const Error*> failure_{nullptr};
};

// Whether the caller is a host stream's worker thread, which means that it is inside a kernel.
bool on_stream_thread();

}  // namespace ms
