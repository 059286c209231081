#include "schedules.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace ms::c {
namespace {

// Below this size, rounds cost more than bytes do.
constexpr std::int64_t kHalvingBytes = std::int64_t{32} << 10;

// These have the same values as in mpistream/patterns/collectives/direct.py.
constexpr int kMostDirectRanks = 16;
constexpr std::int64_t kSmallBytes = std::int64_t{16} << 10;
constexpr std::int64_t kMediumBytes = std::int64_t{4} << 20;
constexpr std::int64_t kVectorBytes = 16;

struct Span {
  std::int64_t begin = 0;
  std::int64_t count = 0;
};

// A vector that begins at `offset` in a buffer.
struct Vector {
  ms_buffer buffer = MS_NO_BUFFER;
  std::int64_t offset = 0;

  bool operator==(const Vector&) const = default;
};

constexpr Vector kOutput{MS_OUTPUT};

// Writes steps, each of which takes the same span of all its vectors.
class Rows {
 public:
  void send(int peer, Vector source, Span span, int flags = 0) {
    add(MS_STEP_SEND, peer, {}, source, {}, span, flags);
  }

  void receive(int peer, Vector target, Vector with, Span span, int flags = 0) {
    add(MS_STEP_RECV, peer, target, {}, with, span, flags);
  }

  void copy(Vector target, Vector source, Span span, int flags = 0) {
    add(MS_STEP_COPY, 0, target, source, {}, span, flags);
  }

  ms_step& last() { return schedule.steps.back(); }
  void end_round() { ++round_; }

  StepTable schedule;

 private:
  void add(ms_step_kind kind, int peer, Vector target, Vector source, Vector with, Span span,
           int flags) {
    ms_step& step = schedule.steps.emplace_back();
    step.count = span.count;
    step.target = target.offset + span.begin;
    step.source = source.offset + span.begin;
    step.with = with.offset + span.begin;
    step.target_buffer = target.buffer;
    step.source_buffer = source.buffer;
    step.with_buffer = with.buffer;
    step.round = round_;
    step.peer = peer;
    step.tag = (flags & MS_PIPED) != 0 ? 1 : 0;
    step.kind = kind;
    step.flags = flags;
    if (target.buffer == MS_SCRATCH || target.buffer == MS_WIDE) {
      std::int64_t& length = target.buffer == MS_WIDE ? schedule.wide : schedule.scratch;
      length = std::max(length, step.target + span.count);
    }
  }

  std::uint32_t round_ = 0;
};

// The exchanges run among a power of two of the ranks. To make that many, the first few even
// ranks hand their input to the next rank, and get the result back from it.
class Allreduce {
 public:
  Allreduce(int rank, int size, const Operands& operands)
      : rank_(rank),
        members_(static_cast<int>(std::bit_floor(static_cast<unsigned>(size)))),
        pairs_(size - members_),
        member_(rank < 2 * pairs_ ? rank / 2 : rank - pairs_),
        whole_{0, operands.count},
        is_long_(operands.count * operands.itemsize >= kHalvingBytes && operands.count >= members_),
        is_wide_(operands.is_wide),
        piped_(is_long_ ? MS_PIPED : 0),
        partial_{operands.is_in_place ? MS_OUTPUT : MS_INPUT} {}

  StepTable write() {
    const bool is_paired = rank_ < 2 * pairs_;
    if (members_ == 1) {
      if (partial_ != kOutput) rows_.copy(kOutput, partial_, whole_, MS_FINAL);
    } else if (is_paired && rank_ % 2 == 0) {
      rows_.send(rank_ + 1, partial_, whole_, piped_);
      rows_.end_round();
      rows_.receive(rank_ + 1, kOutput, {}, whole_);
    } else {
      if (is_paired) {
        rows_.receive(rank_ - 1, held_before(1), partial_, whole_, piped_);
        end_round_with(held_before(1));
      }
      if (is_long_) {
        halve_and_double(whole_, 1);
      } else {
        double_recursively();
      }
      if (is_paired) rows_.send(rank_ - 1, kOutput, whole_);
    }
    return rows_.schedule;
  }

 private:
  [[nodiscard]] int partner(int distance) const {
    const int member = member_ ^ distance;
    return member < pairs_ ? 2 * member + 1 : member + pairs_;
  }

  // Sends one span of the partial result to the partner, and reduces another with the partner's.
  void exchange(int distance, Span given, Span kept) {
    const bool gets_partial = distance > 1 || (member_ ^ 1) < pairs_;
    const int flags = piped_ | (2 * distance == members_ ? MS_FINAL : 0) |
                      (is_wide_ && gets_partial ? MS_WIDE_WIRE : 0);
    rows_.send(partner(distance), partial_, given, piped_);
    rows_.receive(partner(distance), held_before(2 * distance), partial_, kept, flags);
    end_round_with(held_before(2 * distance));
  }

  void end_round_with(Vector partial) {
    rows_.end_round();
    partial_ = partial;
  }

  // Returns where the partial result lies before the exchange at this distance. An exchange of
  // whole vectors cannot write what it is sending, so two places take turns, and the last is the
  // output.
  [[nodiscard]] Vector held_before(int distance) const {
    const int left = std::countr_zero(static_cast<unsigned>(members_ / distance));
    if (is_wide_ && left > 0) return {MS_WIDE, is_long_ || left % 2 == 1 ? 0 : whole_.count};
    return is_long_ || left % 2 == 0 ? kOutput : Vector{MS_SCRATCH};
  }

  void double_recursively() {
    if (partial_ == held_before(2)) {
      rows_.copy({MS_SCRATCH}, partial_, whole_);
      end_round_with({MS_SCRATCH});
    }
    for (int distance = 1; distance < members_; distance *= 2) exchange(distance, whole_, whole_);
  }

  // Near ranks exchange the most, since they are the likeliest to share a node.
  void halve_and_double(Span span, int distance) {
    if (distance == members_) return;
    Span kept{span.begin, span.count / 2};
    Span given{span.begin + kept.count, span.count - kept.count};
    if ((member_ & distance) != 0) std::swap(kept, given);

    exchange(distance, given, kept);
    halve_and_double(kept, 2 * distance);
    rows_.send(partner(distance), kOutput, kept);
    rows_.receive(partner(distance), kOutput, {}, given);
    rows_.end_round();
  }

  int rank_;
  int members_;
  int pairs_;
  int member_;
  Span whole_;
  bool is_long_;
  bool is_wide_;
  int piped_;       // a long message that is reduced needs no staging of its own size
  Vector partial_;  // where the result so far lies
  Rows rows_;
};

// Within a node, this takes one round of messages for a small vector, and two for a medium one.
StepTable direct_allreduce(int rank, int size, std::int64_t count, std::int64_t itemsize,
                           Vector input) {
  const bool is_small = count * itemsize <= kSmallBytes;
  const auto share_of = [&](int owner) {
    if (is_small) return Span{0, count};
    const std::int64_t unit = std::max<std::int64_t>(1, kVectorBytes / itemsize);
    const auto [each, more] = std::div((count + unit - 1) / unit, std::int64_t{size});
    const std::int64_t begin = unit * (owner * each + std::min<std::int64_t>(owner, more));
    return Span{begin, std::min(unit * (each + (owner < more ? 1 : 0)), count - begin)};
  };
  const Span own = share_of(rank);
  const auto after = [&](int shift) { return (rank + shift) % size; };

  Rows rows;
  for (int shift = 1; shift < size; ++shift) rows.send(after(shift), input, share_of(after(shift)));
  const auto term = [&](int from) { return Vector{MS_SCRATCH, from * own.count - own.begin}; };
  rows.copy(term(rank), input, own);
  for (int shift = size - 1; shift > 0; --shift) {
    rows.receive(after(shift), term(after(shift)), {}, own);
  }
  rows.end_round();
  rows.copy(kOutput, term(0), own, MS_FINAL);
  rows.last().terms = size;
  rows.end_round();
  for (int shift = 1; shift < size && !is_small; ++shift) {
    rows.send(after(shift), kOutput, own);
    rows.receive(after(size - shift), kOutput, {}, share_of(after(size - shift)));
  }
  return rows.schedule;
}

}  // namespace

// This is a dissemination barrier: each round doubles the ranks that a rank has heard from.
StepTable barrier_schedule(int rank, int size) {
  Rows rows;
  for (std::int64_t distance = 1; distance < size; distance *= 2) {
    rows.send(static_cast<int>((rank + distance) % size), {}, {});
    rows.receive(static_cast<int>((rank - distance + size) % size), {}, {}, {});
    rows.end_round();
  }
  return rows.schedule;
}

StepTable allreduce_schedule(int rank, int size, const Operands& operands, bool is_on_one_node) {
  const auto [count, itemsize, is_in_place, is_wide] = operands;
  if (count == 0) return barrier_schedule(rank, size);
  if (is_on_one_node && size > 2 && size <= kMostDirectRanks && count * itemsize <= kMediumBytes) {
    return direct_allreduce(rank, size, count, itemsize, {is_in_place ? MS_OUTPUT : MS_INPUT});
  }
  return Allreduce(rank, size, operands).write();
}

}  // namespace ms::c
