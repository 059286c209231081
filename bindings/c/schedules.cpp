#include "schedules.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace ms::c {
namespace {

// Below this, rounds cost more than bytes do.
constexpr std::int64_t kHalvingBytes = std::int64_t{32} << 10;

// As in mpistream/patterns/collectives/direct.py.
constexpr int kMostDirectRanks = 16;
constexpr std::int64_t kSmallBytes = std::int64_t{16} << 10;
constexpr std::int64_t kMediumBytes = std::int64_t{4} << 20;
constexpr std::int64_t kVectorBytes = 16;

struct Span {
  std::int64_t begin = 0;
  std::int64_t count = 0;
};

// Writes rows, each of which has the same span in all of its buffers until it is changed.
class Rows {
 public:
  void send(int peer, ms_buffer source, Span span, int flags = 0) {
    add(MS_FLAT_SEND, peer, span, flags).source_buffer = source;
  }

  void receive(int peer, ms_buffer target, ms_buffer with, Span span, int flags = 0) {
    ms_flat_step& step = add(MS_FLAT_RECV, peer, span, flags);
    step.target_buffer = target;
    step.with_buffer = with;
  }

  void copy(ms_buffer target, ms_buffer source, Span span, int flags = 0) {
    ms_flat_step& step = add(MS_FLAT_COPY, 0, span, flags);
    step.target_buffer = target;
    step.source_buffer = source;
  }

  ms_flat_step& last() { return schedule.steps.back(); }
  void end_round() { ++round_; }

  Schedule schedule;

 private:
  ms_flat_step& add(ms_flat_kind kind, int peer, Span span, int flags) {
    ms_flat_step& step = schedule.steps.emplace_back();
    step.count = span.count;
    step.target = step.source = step.with = span.begin;
    step.round = round_;
    step.peer = peer;
    step.tag = (flags & MS_PIPED) != 0 ? 1 : 0;
    step.kind = kind;
    step.flags = flags;
    return step;
  }

  std::uint32_t round_ = 0;
};

// The exchanges run among a power of two of the ranks. To make that many, the first few even
// ranks hand their input to the next rank, and get the result back from it.
class Allreduce {
 public:
  Allreduce(int rank, int size, std::int64_t count, std::int64_t itemsize, bool is_in_place)
      : rank_(rank),
        members_(static_cast<int>(std::bit_floor(static_cast<unsigned>(size)))),
        pairs_(size - members_),
        member_(rank < 2 * pairs_ ? rank / 2 : rank - pairs_),
        whole_{0, count},
        is_long_(count * itemsize >= kHalvingBytes && count >= members_),
        piped_(is_long_ ? MS_PIPED : 0),
        partial_(is_in_place ? MS_OUTPUT : MS_INPUT) {}

  Schedule write() {
    const bool is_paired = rank_ < 2 * pairs_;
    if (members_ == 1) {
      if (partial_ != MS_OUTPUT) rows_.copy(MS_OUTPUT, partial_, whole_, MS_FINAL);
    } else if (is_paired && rank_ % 2 == 0) {
      rows_.send(rank_ + 1, partial_, whole_, piped_);
      rows_.end_round();
      rows_.receive(rank_ + 1, MS_OUTPUT, MS_NO_BUFFER, whole_);
    } else {
      if (is_paired) {
        const ms_buffer target = is_long_ ? MS_OUTPUT : held_before(1);
        rows_.receive(rank_ - 1, target, partial_, whole_, piped_);
        end_round_with(target);
      }
      if (is_long_) {
        halve_and_double(whole_, 1);
      } else {
        double_recursively();
      }
      if (is_paired) rows_.send(rank_ - 1, MS_OUTPUT, whole_);
    }
    return rows_.schedule;
  }

 private:
  [[nodiscard]] int partner(int distance) const {
    const int member = member_ ^ distance;
    return member < pairs_ ? 2 * member + 1 : member + pairs_;
  }

  [[nodiscard]] int final_at(int distance) const { return 2 * distance == members_ ? MS_FINAL : 0; }

  void end_round_with(ms_buffer partial) {
    rows_.end_round();
    partial_ = partial;
    if (partial == MS_SCRATCH) rows_.schedule.scratch = whole_.count;
  }

  // An exchange cannot write what it is sending, so the sum goes to and fro between two buffers,
  // and starts in whichever makes it end in the output.
  [[nodiscard]] ms_buffer held_before(int distance) const {
    const int exchanges_left = std::countr_zero(static_cast<unsigned>(members_ / distance));
    return exchanges_left % 2 == 0 ? MS_OUTPUT : MS_SCRATCH;
  }

  void double_recursively() {
    if (partial_ == held_before(2)) {
      rows_.copy(MS_SCRATCH, partial_, whole_);
      end_round_with(MS_SCRATCH);
    }
    for (int distance = 1; distance < members_; distance *= 2) {
      const ms_buffer target = held_before(2 * distance);
      rows_.send(partner(distance), partial_, whole_);
      rows_.receive(partner(distance), target, partial_, whole_, final_at(distance));
      end_round_with(target);
    }
  }

  // Near ranks exchange the most, since they are the likeliest to share a node.
  void halve_and_double(Span span, int distance) {
    if (distance == members_) return;
    Span kept{span.begin, span.count / 2};
    Span given{span.begin + kept.count, span.count - kept.count};
    if ((member_ & distance) != 0) std::swap(kept, given);

    const int peer = partner(distance);
    rows_.send(peer, partial_, given, piped_);
    rows_.receive(peer, MS_OUTPUT, partial_, kept, piped_ | final_at(distance));
    end_round_with(MS_OUTPUT);
    halve_and_double(kept, 2 * distance);
    rows_.send(peer, MS_OUTPUT, kept);
    rows_.receive(peer, MS_OUTPUT, MS_NO_BUFFER, given);
    rows_.end_round();
  }

  int rank_;
  int members_;
  int pairs_;
  int member_;
  Span whole_;
  bool is_long_;
  int piped_;          // a long message that is reduced needs no staging of its own size
  ms_buffer partial_;  // where the sum so far lies
  Rows rows_;
};

// Within a node: one round of messages for a small vector, and two for a medium one.
Schedule direct_allreduce(int rank, int size, std::int64_t count, std::int64_t itemsize,
                          ms_buffer input) {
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
  rows.schedule.scratch = size * own.count;
  for (int shift = 1; shift < size; ++shift) rows.send(after(shift), input, share_of(after(shift)));
  rows.copy(MS_SCRATCH, input, own);
  rows.last().target = rank * own.count;
  for (int shift = size - 1; shift > 0; --shift) {
    rows.receive(after(shift), MS_SCRATCH, MS_NO_BUFFER, {after(shift) * own.count, own.count});
  }
  rows.end_round();
  rows.copy(MS_OUTPUT, MS_SCRATCH, own, MS_FINAL);
  rows.last().source = 0;
  rows.last().terms = size;
  rows.end_round();
  for (int shift = 1; shift < size && !is_small; ++shift) {
    rows.send(after(shift), MS_OUTPUT, own);
    rows.receive(after(size - shift), MS_OUTPUT, MS_NO_BUFFER, share_of(after(size - shift)));
  }
  return rows.schedule;
}

}  // namespace

// Dissemination: after each round a rank has heard, at some remove, from twice as many.
Schedule barrier_schedule(int rank, int size) {
  Rows rows;
  for (std::int64_t distance = 1; distance < size; distance *= 2) {
    rows.send(static_cast<int>((rank + distance) % size), MS_NO_BUFFER, {});
    rows.receive(static_cast<int>((rank - distance + size) % size), MS_NO_BUFFER, MS_NO_BUFFER, {});
    rows.end_round();
  }
  return rows.schedule;
}

Schedule allreduce_schedule(int rank, int size, std::int64_t count, std::int64_t itemsize,
                            bool is_in_place, bool is_on_one_node) {
  if (count == 0) return barrier_schedule(rank, size);
  if (is_on_one_node && size > 2 && size <= kMostDirectRanks && count * itemsize <= kMediumBytes) {
    return direct_allreduce(rank, size, count, itemsize, is_in_place ? MS_OUTPUT : MS_INPUT);
  }
  return Allreduce(rank, size, count, itemsize, is_in_place).write();
}

}  // namespace ms::c
