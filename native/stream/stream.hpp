// The interface that every stream implements: commands that run in order.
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
  // Raises a lone signal, once the starts before it in its batch have done all that they can.
  static Command ring(Executable* executable) { return {Op::kRing, 0, {executable}, {}}; }
  static Command install(Executable* executable, Revision* revision) {
    return {Op::kInstall, 0, {executable}, {.revision = revision}};
  }
  static Command wait(Executable* executable) { return {Op::kWait, 0, {executable}, {}}; }
  // On a GPU, the user launches kernels, and this only counts one.
  static Command call(ms_kernel kernel, void* context, trace::Name name) {
    return {Op::kKernel, name, {.kernel = kernel}, {.context = context}};
  }
  static Command replay(const Recording* recording, std::uint64_t times) {
    return {Op::kReplay, 0, {.recording = recording}, {.times = times}};
  }
  // Waits until another stream has reached an event's ticket.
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
};

using Sequence = std::vector<Command>;

// Commands that one stream keeps for replay. Dropping it unfinished discards them.
class Recording {
 public:
  Recording() = default;
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  virtual ~Recording() = default;

  virtual void add(std::span<const Command> commands) = 0;
  virtual void finish() = 0;

  // These are for a capture that somebody else began: a host function to run in each replay, and
  // whether no replay can come any more.
  virtual void call_back(std::function<void()>&& /*function*/) {}
  [[nodiscard]] virtual bool is_destroyed() const { return false; }
};

// One thread at a time submits. Everything else may be called from any thread.
class Stream {
 public:
  // `on_failure` is called soon after a failure, on a thread that holds no lock of the caller's.
  // `find_fault` gives a transport's error on any of the stream's requests, even a finished one:
  // the awaited peer may itself be waiting for a transfer of ours that has been lost.
  using FaultFinder = std::function<std::optional<Error>()>;
  static std::unique_ptr<Stream> on_host(Duration timeout, std::function<void()> on_failure,
                                         FaultFinder find_fault);
  static std::unique_ptr<Stream> on_gpu(ms_vendor vendor, void* handle, Duration timeout,
                                        std::function<void()> on_failure);

  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream() = default;

  [[nodiscard]] Place place() const { return place_; }

  // Whether a batch fits in the backlog now. Throws if it never will.
  virtual bool has_room(std::size_t commands) = 0;
  // How many replays one command may ask for, when there is room.
  [[nodiscard]] virtual std::uint64_t most_replays() const = 0;
  // A batch is starts, rings and waits, in that order; or installs; or one command of another kind.
  virtual void submit(std::span<const Command> commands) = 0;
  // A hint that the submitter holds no lock, and can spare the time to run a few starts.
  virtual void nudge() {}
  // With `by_caller`, the caller begins and ends a GPU's capture, and launches its replays.
  virtual std::unique_ptr<Recording> record(bool by_caller) = 0;
  // It has run for the last time on this stream.
  virtual void release(const Executable&) {}

  // Only a GPU's stream has these. The vendor's stream that record() captures:
  [[nodiscard]] virtual void* capture_stream() const { return nullptr; }
  // Null, or another stream whose capture the work is to go into.
  virtual void divert(void* /*stream*/) {}
  // The id of a capture by somebody else that the work would go into, or zero.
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
  // All the work, with any that the user has put straight into the stream. True if it has run.
  virtual bool await_all(Duration patience) = 0;

  // Skips all later work. The first failure stands.
  void fail(const Error& error) {
    std::call_once(first_failure_, [&] {
      error_.emplace(error);
      failure_.store(&*error_, std::memory_order_release);  // orders the error before its pointer
    });
    interrupt();
  }
  // Ends it, which is a failure like any other for the work that is left.
  void close() {
    if (failure() != nullptr) return;
    is_closed_ = true;
    fail(Error(MS_ERR_USAGE, "the queue was freed"));
  }
  [[nodiscard]] const Error* failure() const {
    return failure_.load(std::memory_order_acquire);  // pairs with fail()
  }
  [[nodiscard]] virtual ms_fault fault() const { return {}; }
  // After a failure: it will never touch a command, a program or a buffer again.
  virtual bool has_stopped() = 0;
  // After a failure: whether it has finished with every request, though a kernel may run on.
  virtual bool has_left_requests() = 0;

  [[nodiscard]] virtual std::string describe() const = 0;

 protected:
  explicit Stream(Place place) : place_(place) {}

  virtual void interrupt() = 0;
  // Whether that is its only failure.
  [[nodiscard]] bool is_closed() const { return is_closed_; }

  void fail_after(const Stream& followed) {
    fail(Error(MS_ERR_PEER, "this queue waited for an event of a queue that failed: ",
               followed.failure()->what()));
  }

 private:
  Place place_;
  std::atomic<bool> is_closed_{false};
  std::once_flag first_failure_;
  std::optional<Error> error_;
  std::atomic<const Error*> failure_{nullptr};
};

// Whether the calling thread is a stream's own, and so can only be calling from a kernel.
bool on_stream_thread();

}  // namespace ms
