// The part of an Execution that only a request with counts made in the stream uses.
#include "base/tally.hpp"
#include "stream/host/execution.hpp"
#include "stream/planner.hpp"

namespace ms {
namespace {

struct TeamOfOne {
  static std::pair<ms_tally::u32, ms_tally::u32> share(ms_tally::u32 count) { return {0, count}; }
  static ms_tally::Sums scan(ms_tally::i64 own) { return {0, own}; }
  static void synchronize() {}
  static void store(ms_tally::i64& word, ms_tally::i64 value) {
    __atomic_store_n(&word, value, __ATOMIC_RELAXED);
  }
};

Detour plan_or_stall(Planner& planner) {
  static const std::uint64_t never = 0;
  try {
    return planner.plan();
  } catch (const std::exception& error) {
    planner.give_up(error);
    return {{{Lane{.gate = {.flag = &never}}}, {1}}};
  }
}

}  // namespace

void Execution::tally(const ms_tally::Tally& tally) {
  if (!ms_tally::run(tally, TeamOfOne{}, starts_)) return;
  for (Lane& lane : course_.rounds.lanes) {
    if (lane.block == nullptr) continue;
    const ms_tally::Cut cut(lane.block->bytes, lane.piece_bytes, lane.is_padded);
    lane.bytes = cut.bytes;
    lane.pieces = cut.pieces;
  }
}

bool Execution::turn(std::size_t& round) {
  Planner& planner = *program().planner;
  if (home_) {
    course_ = std::move(*home_);
    home_.reset();
    round = resume_;
  }
  while (round == planner.fork()) {
    Detour detour = plan_or_stall(planner);
    round = resume_ = detour.resume;
    if (detour.rounds.ends.empty()) continue;
    home_ = std::exchange(course_, RoundTables(std::move(detour.rounds), &waits_));
    round = 0;
    return true;
  }
  const std::vector<std::size_t>& ends = course_.rounds.ends;
  const bool has_ended = round == ends.size();
  course_.stop = has_ended ? planner.fork() : ends.size();
  last_ = course_.cursors.data() + ends[round - 1];
  return !has_ended;
}

}  // namespace ms
