// One queue's part of the trace. Only the thread that runs or watches the queue may record waits.
#pragma once

#include <memory>
#include <utility>

#include "trace/recorder.hpp"

namespace ms::trace {

class Track {
 public:
  Track(Recorder& recorder, bool is_on_gpu)
      : recorder_(recorder), queue_(recorder.number_queue()), is_on_gpu_(is_on_gpu) {}

  // Returns null unless the process is being traced.
  static std::unique_ptr<Track> make(bool is_on_gpu) {
    Recorder* recorder = Recorder::get();
    return recorder != nullptr ? std::make_unique<Track>(*recorder, is_on_gpu) : nullptr;
  }

  [[nodiscard]] Recorder& recorder() const { return recorder_; }

  [[nodiscard]] Slot begin(Span::Kind kind, Name name, std::uint64_t count = 0) const {
    return open({.kind = kind, .name = name, .count = count});
  }
  [[nodiscard]] Slot begin_request(const Label& label, std::uint64_t step) const {
    return open({.name = label.name, .operation = label.operation, .count = step});
  }
  void end(Slot slot, bool is_finished = true) const { recorder_.close(slot, is_finished); }

  [[nodiscard]] bool is_waiting() const { return wait_ != kNoSlot; }

  void begin_wait(const Label& label, std::uint64_t step, int peer) {
    wait_ = open({.kind = Span::Kind::kWait, .name = label.name, .peer = peer, .count = step});
    suspect_ = peer;
    lead_ = {};
  }

  // Takes a running majority vote, so the span names any peer that holds up over half of the wait.
  void blame(int peer, Duration idle) {
    if (peer == kNobody || !is_waiting()) return;
    lead_ += peer == suspect_ ? idle : -idle;
    if (lead_ >= Duration::zero()) return;
    lead_ = -lead_;
    suspect_ = peer;
    recorder_.blame(wait_, peer);
  }

  void end_wait(bool is_finished = true) {
    if (is_waiting()) end(std::exchange(wait_, kNoSlot), is_finished);
  }

  // Ends all of the queue's open spans, as unfinished.
  void abandon() {
    wait_ = kNoSlot;
    recorder_.abandon(queue_);
  }

 private:
  [[nodiscard]] Slot open(Span span) const {
    span.queue = queue_;
    span.is_on_gpu = is_on_gpu_;
    return recorder_.open(span);
  }

  Recorder& recorder_;
  std::uint32_t queue_;
  bool is_on_gpu_;
  Slot wait_ = kNoSlot;
  int suspect_ = kNobody;
  Duration lead_{};
};

}  // namespace ms::trace
