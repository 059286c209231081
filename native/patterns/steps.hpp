// Writes the rows of a schedule's table of steps.
#pragma once

#include "traffic.hpp"

namespace ms::alltoall {

using Steps = std::vector<ms_step>;

struct Span {
  ms_buffer buffer;
  Bytes offset, bytes;
};

class StepWriter {
 public:
  explicit StepWriter(Steps& steps) : steps_(steps) { steps_.clear(); }

  void next_round() { ++round_; }

  // Consecutive sends to one peer in a round form one message, and so do consecutive receives.
  void send(int peer, const Span& span, std::uint8_t flags = MS_PIPED) {
    add(MS_STEP_SEND, peer, {}, span, flags);
  }
  void receive(int peer, const Span& span, std::uint8_t flags = MS_PIPED) {
    add(MS_STEP_RECV, peer, span, {}, flags);
  }
  void copy(Bytes output, Bytes input, Bytes bytes) {
    add(MS_STEP_COPY, 0, {MS_OUTPUT, output, bytes}, {MS_INPUT, input, bytes}, 0);
  }

 private:
  void add(ms_step_kind kind, int peer, const Span& target, const Span& source,
           std::uint8_t flags) {
    const Bytes bytes = std::max(target.bytes, source.bytes);
    if (bytes == 0) return;
    if (kind != MS_STEP_COPY) {
      ms_step* last = steps_.empty() ? nullptr : &steps_.back();
      if (last != nullptr && last->round == round_ && last->kind == kind && last->peer == peer) {
        if (kind == MS_STEP_SEND
                ? continues(last->source_buffer, last->source + last->count, source)
                : continues(last->target_buffer, last->target + last->count, target)) {
          last->count += bytes;
          return;
        }
        flags |= MS_JOINS;
      }
    }
    steps_.push_back({.count = bytes,
                      .target = target.offset,
                      .source = source.offset,
                      .round = round_,
                      .peer = peer,
                      .kind = static_cast<std::uint8_t>(kind),
                      .flags = flags,
                      .target_buffer = static_cast<std::uint8_t>(target.buffer),
                      .source_buffer = static_cast<std::uint8_t>(source.buffer)});
  }

  static bool continues(std::uint8_t buffer, Bytes end, const Span& span) {
    return span.buffer == buffer && span.offset == end;
  }

  Steps& steps_;
  std::uint32_t round_ = 0;
};

}  // namespace ms::alltoall
