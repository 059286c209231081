// Turns a host stream's commands into trace spans. Only the thread that drives the stream calls it.
#pragma once

#include <memory>

#include "stream/host/execution.hpp"
#include "stream/stream.hpp"
#include "trace/track.hpp"

namespace ms {

inline Execution& execution_of(const Command& command) {
  return *static_cast<Execution*>(command.executable);
}

class HostTracer {
 public:
  explicit HostTracer(trace::Recorder& recorder) : track_(recorder, false) {}

  // Returns null unless the process is being traced.
  static std::unique_ptr<HostTracer> make() {
    trace::Recorder* recorder = trace::Recorder::get();
    return recorder != nullptr ? std::make_unique<HostTracer>(*recorder) : nullptr;
  }

  // A resumed wait keeps its span. A wait for a request that has already finished gets none.
  trace::Slot begin(const Command& command) {
    if (command.op == Op::kKernel) return track_.begin(Kind::kKernel, command.name);
    if (command.op == Op::kReplay) return track_.begin(Kind::kReplay, 0, command.times);
    if (command.op == Op::kFollow) return track_.begin(Kind::kFollow, 0);
    if (command.op != Op::kStart && command.op != Op::kWait) return trace::kNoSlot;
    const Execution& execution = execution_of(command);
    const trace::Label& label = execution.program().label;
    if (command.op == Op::kStart) return track_.begin_request(label, execution.starts() + 1);
    if (!execution.is_done() && !track_.is_waiting()) {
      track_.begin_wait(label, execution.starts(), execution.awaited_peer());
    }
    return trace::kNoSlot;
  }

  void end(const Command& command, trace::Slot span) {
    if (command.op == Op::kWait) {
      track_.end_wait();
    } else if (command.op == Op::kStart && !execution_of(command).is_done()) {
      execution_of(command).span = span;  // InFlight ends it
    } else if (span != trace::kNoSlot) {
      track_.end(span);
    }
  }

  void blame(const Execution& awaited, Duration idle) {
    track_.blame(awaited.awaited_peer(), idle);
  }
  void abandon() { track_.abandon(); }

 private:
  using Op = Command::Op;
  using Kind = trace::Span::Kind;

  trace::Track track_;
};

}  // namespace ms
