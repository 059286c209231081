// The host stream is a ring of commands, which one thread at a time drives. That is usually its
// worker. But ranks tend to be pinned to one core, where a thread switch costs more than a message,
// so a caller that would only wait drives the stream itself. A caller runs a kernel only if it is
// known to be brief, since nothing can interrupt it.
#include "stream/stream.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <utility>

#include "base/backoff.hpp"
#include "base/thread.hpp"
#include "stream/host/in_flight.hpp"
#include "stream/host/tracer.hpp"
#include "stream/stall.hpp"

namespace ms {
namespace {

using Op = Command::Op;

constexpr std::size_t kBacklog = std::size_t{1} << 16;
constexpr Duration kForever = Duration::max();
constexpr Ticket kNoTicket = std::numeric_limits<Ticket>::max();

// A caller's thread drives only requests of up to this size, when it awaits and when it enqueues.
constexpr std::size_t kAwaitBytes = std::size_t{64} << 20;
constexpr std::size_t kNudgeBytes = std::size_t{1} << 20;

// A caller drives this many kernels and replayed commands at most, and each kernel is this brief.
constexpr std::uint64_t kCallersSteps = 128;
constexpr Duration kBrief = 200us;

// Between bursts the worker naps, and finds new commands when it wakes. Waking it for each command
// would cost the caller a system call, and then its core.
constexpr Duration kShortestDoze = 100us;
constexpr Duration kLongestDoze = 1ms;
constexpr Duration kSleepAfter = 10ms;
constexpr Duration kLinger = 200us;

thread_local bool is_stream_thread = false;

struct HostRecording final : Recording {
  void add(std::span<const Command> more) override {
    commands.insert(commands.end(), more.begin(), more.end());
  }
  void finish() override {}

  Sequence commands;
};

const Sequence& commands_of(const Command& replay) {
  return static_cast<const HostRecording*>(replay.recording)->commands;
}

bool has_another(const Command& replay, std::uint64_t done) {
  return replay.loop != nullptr ? replay.loop->goes_on(done, replay.times) : done < replay.times;
}

int time_of(const Command& kernel) {
  return kernel.time != nullptr ? __atomic_load_n(kernel.time, __ATOMIC_RELAXED) : MS_TIME_UNKNOWN;
}

// Whether a caller may run the command. A kernel or a replay uses up some of its `steps`.
bool suits_caller(const Command& command, std::size_t most_bytes, std::uint64_t& steps) {
  const auto is_short = [most_bytes](const Command& one) {
    if (one.op == Op::kKernel) return time_of(one) == MS_TIME_BRIEF;
    return one.op <= Op::kWait && execution_of(one).bytes() <= most_bytes;
  };
  if (command.op != Op::kReplay)
    return is_short(command) && (command.op != Op::kKernel || steps-- > 0);
  const Sequence& commands = commands_of(command);
  if (command.times > steps || command.times * commands.size() > steps) return false;
  steps -= command.times * commands.size();
  return command.times == 0 || std::ranges::all_of(commands, is_short);
}

// The ring is left uninitialised, so that its pages are touched only when they are used.
std::unique_ptr<Command[]> make_ring() try {
  return std::make_unique_for_overwrite<Command[]>(kBacklog);
} catch (const std::bad_alloc&) {
  throw Error(MS_ERR_MEMORY, "cannot get ", kBacklog * sizeof(Command),
              " bytes for a queue (see ulimit -v)");
}

class HostStream final : public Stream {
 public:
  HostStream(Duration timeout, std::function<void()> on_stop, FaultFinder find_fault)
      : Stream(Place{}, timeout),
        stall_(timeout),
        on_stop_(std::move(on_stop)),
        find_fault_(std::move(find_fault)),
        worker_(spawn("ms-stream", [this] { work(); })) {}

  ~HostStream() override {
    close();
    worker_.join();
  }

  bool has_room(std::size_t commands) override {
    if (commands > kBacklog) {
      throw Error(MS_ERR_USAGE, "one call may enqueue at most ", kBacklog, " operations");
    }
    return failure() != nullptr || submitted() + commands - completed() <= kBacklog;
  }

  [[nodiscard]] std::uint64_t most_replays() const override { return kNoTicket; }

  std::unique_ptr<Recording> record(bool) override { return std::make_unique<HostRecording>(); }

  void submit(std::span<const Command> commands) override {
    if (commands.empty() || commands.front().op == Op::kEvent) return;  // a ticket suffices
    Ticket tail = submitted_.load(std::memory_order_relaxed);
    const bool is_drained = tail == completed();
    if (is_drained) origin_ = tail;  // reuse the first slots, to spare the caller's cache
    const bool was_empty = is_drained || holds_only_installs_;
    holds_only_installs_ = was_empty && commands.front().op == Op::kInstall;
    if (failure() == nullptr) {
      for (const Command& command : commands) slot(tail++) = command;
    } else {
      tail += commands.size();
    }
    // Orders the commands before the count, and the count before the load of asleep_.
    submitted_.store(tail, std::memory_order_seq_cst);
    std::uint64_t steps = kCallersSteps;
    const bool is_long = was_empty && commands.front().op == Op::kReplay &&
                         (tracer_ || !suits_caller(commands.front(), kAwaitBytes, steps));
    if (asleep_.load(std::memory_order_seq_cst) || is_long) wake_worker();
    // nudge() may run the starts on the caller's thread, but not the waits, which could block.
    const auto waits = std::ranges::count(commands, Op::kWait, &Command::op);
    const bool may_nudge = was_empty && commands.front().op <= Op::kWait;
    nudge_until_.store(may_nudge ? tail - waits : 0, std::memory_order_relaxed);
  }

  void nudge() override {
    if (const Ticket until = nudge_until_) borrow_caller(until, Duration::zero(), kNudgeBytes);
  }

  bool advance_in_kernel() override { return in_flight_.advance_if_parked(); }

  [[nodiscard]] Ticket submitted() const override {
    return submitted_.load(std::memory_order_acquire);  // pairs with submit()
  }
  Ticket completed() override {
    return completed_.load(std::memory_order_acquire);  // pairs with drain()
  }

  void await(Ticket ticket, Duration patience) override {
    if (completed() >= ticket || patience == Duration::zero()) return;
    if (borrow_caller(ticket, patience, kAwaitBytes)) return;
    wake_worker();
    std::unique_lock lock(sleep_mutex_);
    reached_.wait_for(lock, patience, [&] {
      // Orders the store of wanted_ before the load of completed_. drain() does the reverse.
      if (ticket < wanted_) wanted_.store(ticket, std::memory_order_seq_cst);
      return completed_.load(std::memory_order_seq_cst) >= ticket || has_stopped();
    });
  }

  void await_room(Duration patience) override {
    await(std::min(submitted(), completed() + kBacklog / 16), patience);
  }

  bool await_all(Duration patience) override {
    const Ticket ticket = submitted();
    await(ticket, patience);
    return completed() >= ticket;
  }

  [[nodiscard]] ms_fault fault() const override { return fault_; }
  bool has_stopped() override { return stopped_; }
  bool has_left_requests() override {
    return stopped_ || (is_in_kernel_ && !in_flight_.is_borrowed());
  }
  [[nodiscard]] std::string describe() const override { return stall_.description(); }

 private:
  void interrupt() override {
    in_flight_.abandon();
    wake_worker();
  }

  Command& slot(Ticket ticket) { return ring_[(ticket - origin_) % kBacklog]; }

  // These take and give up the right to drive. They order one thread's driving before the next's.
  bool try_drive() { return !is_driven_.exchange(true, std::memory_order_acquire); }
  void stop_driving() { is_driven_.store(false, std::memory_order_release); }

  // Drives the stream on the calling thread. Returns false if the worker must run the rest.
  bool borrow_caller(Ticket ticket, Duration patience, std::size_t most_bytes) {
    if (!try_drive()) return false;
    bool is_suitable = true;
    Time deadline{};
    std::uint64_t steps = tracer_ ? 0 : kCallersSteps;  // A replay's span could not be resumed.
    drain(ticket, patience, deadline, [&](const Command& command) {
      is_suitable = suits_caller(command, most_bytes, steps);
      return is_suitable;
    });
    stop_driving();
    return is_suitable;
  }

  // Runs commands up to `ticket`. The deadline is set at the first stall, to save a clock read.
  template <class Accept>
  void drain(Ticket ticket, Duration patience, Time& deadline, Accept accept) {
    for (Ticket head = completed(); head < ticket && failure() == nullptr;) {
      const Command& command = slot(head);
      if (!accept(command) || !run(command, patience, deadline)) break;
      if (command.op == Op::kStart && head + 1 < ticket && slot(head + 1).op == Op::kStart) {
        // Orders the start's effects before the count. A start never blocks, so waking can wait.
        completed_.store(++head, std::memory_order_release);
        continue;
      }
      // Orders the command's effects before the count, and the count before the load of wanted_.
      completed_.store(++head, std::memory_order_seq_cst);
      if (wanted_.load(std::memory_order_seq_cst) <= head) wake_callers();
    }
    if (failure() != nullptr && !stopped_) stop();
  }

  [[gnu::always_inline]] bool run(const Command& command, Duration patience, Time& deadline) {
    return tracer_ ? run_traced(command, patience, deadline) : execute(command, patience, deadline);
  }

  // The span of a command that fails stays open, and stop() ends it.
  [[gnu::noinline, gnu::cold]] bool run_traced(const Command& command, Duration patience,
                                               Time& deadline) {
    const trace::Slot span = tracer_->begin(command);
    if (!execute(command, patience, deadline)) return false;
    tracer_->end(command, span);
    return true;
  }

  // Returns whether the command has finished. An unfinished wait can be run again.
  [[gnu::always_inline]] bool execute(const Command& command, Duration patience, Time& deadline) {
    switch (command.op) {
      case Op::kStart:
      case Op::kRing:
        execution_of(command).start();
        if (!execution_of(command).is_done()) in_flight_.add(&execution_of(command));
        return true;
      case Op::kInstall:
        execution_of(command).install(*command.revision);
        return true;
      case Op::kWait:
        return execution_of(command).is_done() || wait(execution_of(command), patience, deadline);
      case Op::kKernel:
        return call(command);
      case Op::kReplay:
        return tracer_ ? replay<true>(command, patience, deadline)
                       : replay<false>(command, patience, deadline);
      case Op::kFollow:
        return follow(*command.other, command.ticket);
      case Op::kEvent:
        return true;
    }
    return false;
  }

  bool wait(Execution& execution, Duration patience, Time& deadline) {
    execution.note_wait();
    Backoff backoff(execution.has_driver() ? Backoff::Polls::kMoveData : Backoff::Polls::kWatch);
    for (;;) {
      if (in_flight_.advance() || execution.is_done()) {
        stall_.clear();
        if (execution.is_done()) return true;
        backoff.reset();
      } else if (backoff.pause()) {
        execution.charge(backoff.elapsed());
        if (tracer_) tracer_->blame(execution, backoff.elapsed());
        const auto error =
            stall_.review(backoff.now(), [&] { return execution.stuck(); }, find_fault_);
        if (error) fail(*error);
        if (failure() != nullptr) return false;
        if (patience == kForever) continue;
        if (deadline == Time{}) deadline = backoff.now() + patience;
        if (backoff.now() >= deadline) return false;
      }
    }
  }

  bool call(const Command& command) {
    const bool has_work_to_park = !in_flight_.empty();
    if (has_work_to_park) in_flight_.park();
    // Release: orders our copies before the flag, which has_left_requests() reads.
    is_in_kernel_.store(true, std::memory_order_release);
    const int outcome = time_of(command) == MS_TIME_FIXED
                            ? call_timed(command)
                            : command.kernel(command.context, &fault_);
    is_in_kernel_.store(false, std::memory_order_relaxed);
    if (has_work_to_park) in_flight_.unpark();
    if (outcome != 0) [[unlikely]] {
      if (fault_.kernel == nullptr) fault_.kernel = reinterpret_cast<void*>(command.kernel);
      fault_.replay = replay_;
      fail(Error(MS_ERR_KERNEL, "a kernel raised an exception"));
    }
    return outcome == 0;
  }

  [[gnu::noinline]] int call_timed(const Command& command) {
    const Time began = Clock::now();
    const int outcome = command.kernel(command.context, &fault_);
    if (Clock::now() - began < kBrief)
      __atomic_store_n(command.time, MS_TIME_BRIEF, __ATOMIC_RELAXED);
    return outcome;
  }

  // If a caller's patience runs out, the next driver resumes. Callers get no nested graphs.
  template <bool kIsTraced>
  [[gnu::noinline]] bool replay(const Command& graph, Duration patience, Time& deadline) {
    const Sequence& sequence = commands_of(graph);
    if (sequence.empty()) return graph.loop == nullptr || !graph.loop->goes_on(0, 0);
    const Command* command = std::exchange(resumption_, nullptr);
    const bool is_outermost = replay_ == 0 || command != nullptr;
    const Command* const end = sequence.data() + sequence.size();
    for (std::uint64_t number = command != nullptr ? replay_ : 1;
         command != nullptr || has_another(graph, number - 1); ++number) {
      if (is_outermost) replay_ = number;
      for (command = command != nullptr ? command : sequence.data(); command != end; ++command) {
        if (failure() != nullptr) return false;
        const bool is_done = kIsTraced ? run_traced(*command, patience, deadline)
                                       : execute(*command, patience, deadline);
        if (is_done) continue;
        resumption_ = command;
        return false;
      }
      command = nullptr;
    }
    if (is_outermost) replay_ = 0;
    return true;
  }

  // This needs no time-out: the other stream has its own, and a ticket only names earlier work.
  bool follow(Stream& other, Ticket ticket) {
    Backoff backoff;
    while (failure() == nullptr) {
      const bool has_failed = other.failure() != nullptr;
      if (other.completed() >= ticket) return true;
      if (has_failed) {
        fail_after(other);
      } else if (in_flight_.advance()) {
        backoff.reset();
      } else {
        backoff.pause();
      }
    }
    return false;
  }

  void stop() {
    in_flight_.clear();
    if (tracer_) tracer_->abandon();
    on_stop_();
    stopped_ = true;
    wake_callers();
    wake_worker();  // so that the worker exits
  }

  // Advances unawaited requests for as long as they move and no command is waiting.
  void linger() {
    Time last_move{};
    while (!in_flight_.empty() && submitted() == completed() && failure() == nullptr) {
      if (in_flight_.advance()) {
        last_move = Clock::now();
      } else if (Clock::now() - last_move > kLinger) {
        return;
      }
    }
  }

  void work() {
    is_stream_thread = true;
    Duration doze = kShortestDoze;
    Time last_busy = Clock::now();
    Ticket seen = 0;
    while (!stopped_) {
      const Ticket before = std::exchange(seen, submitted());
      bool is_busy = seen != before;
      doze = std::min(2 * doze, kLongestDoze);
      if (try_drive()) {
        Time no_deadline{};
        do {
          if (submitted() > completed() && !stopped_) doze = kShortestDoze;
          drain(submitted(), kForever, no_deadline, [](const Command&) { return true; });
          linger();
        } while (submitted() > completed() && !stopped_);
        is_busy |= !in_flight_.empty();
        stop_driving();
      } else {
        is_busy = true;
      }
      if (is_busy) last_busy = Clock::now();
      if (!stopped_)
        rest(is_busy || Clock::now() - last_busy < kSleepAfter ? doze : kForever, seen);
    }
  }

  void rest(Duration doze, Ticket seen) {
    std::unique_lock lock(sleep_mutex_);
    if (doze != kForever) {
      alarm_.wait_for(lock, doze, [this] { return woken_; });
    } else {
      // Orders the store of asleep_ before the load of submitted_. submit() does the reverse.
      asleep_.store(true, std::memory_order_seq_cst);
      alarm_.wait(lock,
                  [&] { return woken_ || submitted_.load(std::memory_order_seq_cst) != seen; });
      asleep_ = false;
    }
    woken_ = false;
  }

  void wake_worker() {
    {
      const std::scoped_lock lock(sleep_mutex_);
      woken_ = true;
      asleep_ = false;
    }
    alarm_.notify_one();
  }

  void wake_callers() {
    {
      const std::scoped_lock lock(sleep_mutex_);
      wanted_ = kNoTicket;
    }
    reached_.notify_all();
  }

  const std::unique_ptr<Command[]> ring_ = make_ring();
  alignas(kCacheLine) std::atomic<Ticket> submitted_{0};
  Ticket origin_ = 0;  // the ticket in slot 0; it changes only while the ring is empty
  std::atomic<Ticket> nudge_until_{0};
  bool holds_only_installs_ = false;
  alignas(kCacheLine) std::atomic<Ticket> completed_{0};
  std::atomic<bool> is_driven_{false};

  // Only the thread that is driving the stream writes these.
  const std::unique_ptr<HostTracer> tracer_ = HostTracer::make();
  InFlight in_flight_;
  Stall stall_;
  ms_fault fault_{};
  std::uint64_t replay_ = 0;  // the current replay of the outermost graph, counted from 1
  const Command* resumption_ = nullptr;  // where that replay has stopped, if it is unfinished
  std::atomic<bool> is_in_kernel_{false};

  std::atomic<bool> stopped_{false};
  std::function<void()> on_stop_;
  FaultFinder find_fault_;

  std::mutex sleep_mutex_;
  std::condition_variable alarm_;
  std::condition_variable reached_;
  bool woken_ = false;
  std::atomic<bool> asleep_{false};
  std::atomic<Ticket> wanted_{kNoTicket};  // the earliest ticket that a sleeping caller awaits
  std::thread worker_;
};

}  // namespace

bool on_stream_thread() { return is_stream_thread; }

std::unique_ptr<Stream> Stream::on_host(Duration timeout, std::function<void()> on_failure,
                                        FaultFinder find_fault) {
  return std::make_unique<HostStream>(timeout, std::move(on_failure), std::move(find_fault));
}

}  // namespace ms
