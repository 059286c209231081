// The interface that every stream implements: commands that run in order.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "stream/execution.hpp"

namespace ms {

class Stream;
struct Command;

using Sequence = std::vector<Command>;

// Counts a stream's commands: ticket n is reached when the first n have run.
using Ticket = std::uint64_t;

struct Command {
  enum class Op : std::uint8_t { kStart, kWait, kKernel, kReplay, kFollow };

  static Command start(Execution* execution) { return {Op::kStart, {execution}, {}}; }
  static Command wait(Execution* execution) { return {Op::kWait, {execution}, {}}; }
  static Command call(ms_kernel kernel, void* context) {
    return {Op::kKernel, {.kernel = kernel}, {.context = context}};
  }
  static Command replay(const Sequence* sequence, std::uint64_t times) {
    return {Op::kReplay, {.sequence = sequence}, {.times = times}};
  }
  // Waits until another stream has reached a ticket.
  static Command follow(const Stream* other, Ticket ticket) {
    return {Op::kFollow, {.other = other}, {.ticket = ticket}};
  }

  Op op;
  union {
    Execution* execution;
    ms_kernel kernel;
    const Sequence* sequence;
    const Stream* other;
  };
  union {
    void* context;
    std::uint64_t times;
    Ticket ticket;
  };
};

// One thread at a time submits. Everything else may be called from any thread.
class Stream {
 public:
  static constexpr std::size_t kBacklog = std::size_t{1} << 16;

  Stream() = default;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream() = default;

  [[nodiscard]] virtual bool has_room(std::size_t commands) const = 0;
  virtual void submit(std::span<const Command> commands) = 0;
  // A hint that the submitter holds no lock, and can spare the time to run a few starts.
  virtual void nudge() = 0;

  [[nodiscard]] virtual Ticket submitted() const = 0;
  [[nodiscard]] virtual Ticket completed() const = 0;

  // Returns when the ticket is reached, the stream has stopped, or `patience` has run out.
  virtual void await(Ticket ticket, Duration patience) = 0;

  // Skips all later work. The first failure stands.
  virtual void fail(const Error& error) = 0;
  [[nodiscard]] virtual const Error* failure() const = 0;
  [[nodiscard]] virtual ms_fault fault() const = 0;
  // After a failure: it will never touch a command, a program or a buffer again.
  [[nodiscard]] virtual bool has_stopped() const = 0;

  [[nodiscard]] virtual std::string describe() const = 0;
};

// Whether the calling thread is a stream's own, and so can only be calling from a kernel.
bool on_stream_thread();

}  // namespace ms
