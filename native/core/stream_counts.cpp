#include "core/stream_counts.hpp"

#include <limits>

#include "gpu/memory.hpp"

namespace ms {
namespace {

using ms_tally::Note;

ms_tally::Counts counts_of(const ms_count_array& array) {
  return {static_cast<char*>(array.first), array.stride, array.width, array.is_signed};
}

std::int64_t largest_in(const ms_count_array& array) {
  if (array.width == 8) return std::numeric_limits<std::int64_t>::max();
  return (std::int64_t{1} << (8 * array.width - array.is_signed)) - 1;
}

void add_round_of(Rounds& rounds, Lane lane) {
  rounds.lanes.push_back(std::move(lane));
  rounds.ends.push_back(rounds.lanes.size());
}

}  // namespace

StreamCounts::StreamCounts(const Comm& comm, const ms_schedule& schedule, Place place,
                           BoundSchedule& bound)
    : schedule_(schedule),
      spec_(*schedule.counts),
      peers_(spec_.peers, spec_.peer_count),
      rank_(comm.rank()),
      ranks_(comm.size()),
      family_(bound.family()),
      before_(ranks_, family_),
      after_(ranks_, family_) {
  allocate(place);
  const std::span steps(schedule.steps, schedule.step_count);
  const auto pipes = std::ranges::equal_range(steps, 1U, {}, &ms_step::round);
  before_.add(schedule, {steps.begin(), pipes.begin()});
  bound.add(schedule, pipes, true);
  after_.add(schedule, {pipes.end(), steps.end()});

  // A rank needs each peer's note in each start, so no sender gets two starts ahead.
  BoundSchedule::Round& notes = bound.rounds.emplace_back();
  for (std::size_t peer = 0; peer < peers_.size(); ++peer) {
    if (peers_[peer] == rank_) continue;
    const bool is_piped = spec_.pipes_notes != 0 && !comm.shares_memory_with(peers_[peer]);
    const auto add = [&](std::vector<Transfer>& transfers, Direction direction, const Note& note) {
      Transfer& transfer = transfers.emplace_back(
          Transfer{key_of(peer, direction, is_piped),
                   is_piped ? Mode::kStandard : Mode::kAlternating, schedule.element});
      transfer.payload.add(
          Payload::Run{reinterpret_cast<std::byte*>(const_cast<Note*>(&note)), 1, sizeof note});
    };
    add(notes.sends, Direction::kSend, sends_.told[peer]);
    add(notes.receives, Direction::kReceive, sends_.heard[peer]);
  }
}

void StreamCounts::allocate(Place place) {
  const std::size_t peers = peers_.size();
  const std::size_t bytes = (2 * peers + 1) * sizeof(Note) + 2 * peers * sizeof(ms_tally::Block);
  workspace_ = place.is_gpu() ? gpu::allocate(place, bytes, gpu::Sharing::kPrivate)
                              : std::shared_ptr<std::byte>(new std::byte[bytes](),
                                                           std::default_delete<std::byte[]>());
  published_ = Pages(sizeof(ms_tally::Report) + (2 * peers + 1) * sizeof(ms_tally::Entry));
  std::ranges::fill(published_.span(), std::byte{});

  auto* const notes = reinterpret_cast<Note*>(workspace_.get());
  auto* const report = reinterpret_cast<ms_tally::Report*>(published_.data());
  sends_ = {.side = ms_tally::Tally::kSends,
            .peers = static_cast<ms_tally::u32>(peers),
            .own = static_cast<ms_tally::u32>(std::ranges::find(peers_, rank_) - peers_.begin()),
            .counts = counts_of(spec_.send_counts),
            .limit = spec_.send_rows,
            .most_rows = spec_.send_rows,
            .row_bytes = spec_.row_bytes,
            .told = notes,
            .heard = notes + peers + 1,
            .blocks = reinterpret_cast<ms_tally::Block*>(notes + 2 * peers + 1),
            .entries = reinterpret_cast<ms_tally::Entry*>(report + 1),
            .report = report};
  receives_ = sends_;
  receives_.side = ms_tally::Tally::kReceives;
  receives_.counts = counts_of(spec_.recv_counts);
  receives_.limit = spec_.recv_rows;
  receives_.most_rows = largest_in(spec_.recv_counts);
}

Key StreamCounts::key_of(std::size_t peer, Direction direction, bool is_piped) const {
  const int tag = spec_.tags[peer];
  return {peers_[peer], family_.sequence, is_piped ? -1 - 2 * tag : tag, direction, family_.space};
}

// Both ends of a pipe have the same terms. And a rank that declares one pipe small declares all of
// that direction small, so every rank can tell whether any rank has a small pipe.
bool StreamCounts::is_small(const Link& link) const {
  return link.terms().is_pipe && std::cmp_less_equal(link.terms().bytes, spec_.small_bytes);
}

void StreamCounts::enlist_in(Program& program, Connections& connections) {
  connections_ = &connections;
  bool has_small = false;
  for (const auto& link : connections.links()) {
    const bool is_armed = link->terms().is_pipe && link->channel()->arming().device != nullptr;
    has_small |= is_small(*link);
    (is_small(*link) ? is_padded_ : is_armed_late_) |= is_armed;
  }
  plans_ = spec_.plan != nullptr && (spec_.must_plan != 0 || !has_small);
  program.host_memory.push_back({published_.span()});
  if (plans_) {
    tables_ = Pages(spec_.table_bytes);
    program.host_memory.push_back({tables_.span()});
    schedule_.buffers[MS_WIDE] = tables_.data();
    schedule_.lengths[MS_WIDE] = static_cast<std::int64_t>(spec_.table_bytes);
  }
  if (!plans_ && !is_armed_late_) return;
  program.planner = this;
  fork_lane_ = {.is_piped = true, .is_fork = true};  // As a pipe, it counts each call.
  if (spec_.must_plan != 0)
    fork_lane_.bytes = schedule_.lengths[MS_INPUT] + schedule_.lengths[MS_OUTPUT];
  program.enlist(fork_lane_);
}

void StreamCounts::lower_onto(Rounds& rounds, BoundSchedule::Round& notes) {
  // The lag keeps the gate open while there is no alarm, for any number of starts.
  const Gate unless_alarmed{.flag = reinterpret_cast<std::uint64_t*>(&sends_.report->alarm),
                            .lag = std::int64_t{1} << 62};
  connections_->lower_onto(rounds, before_.rounds);
  add_round_of(rounds, {.tally = &sends_});
  connections_->lower_onto(rounds, {&notes, 1});
  add_round_of(rounds, {.close = unless_alarmed, .tally = &receives_});
  fork_ = rounds.ends.size();
  if (fork_lane_.is_fork) add_round_of(rounds, fork_lane_);
  if (spec_.must_plan == 0) add_blocks(rounds);
  after_blocks_ = rounds.ends.size();
  connections_->lower_onto(rounds, after_.rounds);
}

Lane StreamCounts::counted_lane(std::size_t peer, Direction direction) const {
  const bool is_send = direction == Direction::kSend;
  const ms_buffer buffer = is_send ? MS_INPUT : MS_OUTPUT;
  Payload whole;
  whole.add(Payload::Run{static_cast<std::byte*>(schedule_.buffers[buffer]),
                         static_cast<std::size_t>(schedule_.lengths[buffer])});
  const Link& pipe = connections_->pipe(key_of(peer, direction, true));
  Lane lane = pipe.lane_for(whole);
  lane.block = &sends_.blocks[is_send ? peer : peers_.size() + peer];
  lane.is_padded = is_small(pipe) && pipe.channel()->arming().device != nullptr;
  return lane;
}

Lane StreamCounts::own_lane() const {
  Lane lane{.block = &sends_.blocks[peers_.size() + sends_.own]};
  lane.piece_bytes = lane.bytes =
      std::min(schedule_.lengths[MS_INPUT], schedule_.lengths[MS_OUTPUT]);
  lane.copy.append(static_cast<std::byte*>(schedule_.buffers[MS_OUTPUT]),
                   static_cast<std::byte*>(schedule_.buffers[MS_INPUT]), lane.bytes);
  return lane;
}

// At distance k, rank r sends to rank r + k. Both ends of a message give it the same distance.
void StreamCounts::add_blocks(Rounds& rounds) {
  enum Order : std::uint8_t { kSend, kCopy, kReceive };  // which serves the peers soonest
  std::map<int, std::map<std::pair<Order, int>, Lane>> by_round;
  for (std::size_t peer = 0; peer < peers_.size(); ++peer) {
    const int ahead = (peers_[peer] - rank_ + ranks_) % ranks_;
    const auto add = [&](Order order, int distance, Lane lane) {
      lane.row_bytes = spec_.row_bytes;
      // The estimate is an even share, in units that do not lessen the alignment.
      lane.bytes = round_up(lane.bytes, 16 * peers_.size()) / peers_.size();
      by_round[spec_.is_spread != 0 ? distance : 0][{order, distance}] = std::move(lane);
    };
    if (ahead == 0) {
      add(kCopy, ranks_ - 1, own_lane());
    } else {
      add(kSend, ahead, counted_lane(peer, Direction::kSend));
      add(kReceive, ranks_ - ahead, counted_lane(peer, Direction::kReceive));
    }
  }
  const std::size_t first = rounds.lanes.size();
  for (auto& [round, lanes] : by_round) {
    for (auto& [order, lane] : lanes) rounds.lanes.push_back(std::move(lane));
    connections_->ports().end_round(rounds);
  }

  for (const Lane& lane : std::span(rounds.lanes).subspan(first)) {
    if (lane.channel == Lane::kLocal) continue;
    const auto block = static_cast<std::size_t>(lane.block - sends_.blocks);
    if (fork_lane_.is_fork) {
      counted_.push_back({lane.channel, block, lane.is_padded ? lane.piece_bytes : 0});
    } else {
      connections_->stats()->read_from(lane.channel, sends_.entries[block]);
    }
  }
}

ms_start_plan StreamCounts::call_planner() {
  ms_start_plan plan{MS_PLAN_DIRECT};
  if (!plans_) return plan;
  std::int64_t most_sent = 0;
  bytes_.clear();
  for (const ms_tally::Entry& entry : std::span(sends_.entries, 2 * peers_.size())) {
    bytes_.push_back(entry.bytes);
    most_sent = std::max<std::int64_t>(most_sent, entry.senders_bytes);
  }
  const ms_start_counts counts{calls_, bytes_.data(), bytes_.data() + peers_.size(), most_sent,
                               tables_.data()};
  if (const ms_status status = spec_.plan(spec_.planner, &counts, &plan); status != MS_OK)
    throw Error(status, plan.error);
  calls_ = plan.kind == MS_PLAN_PART ? calls_ + 1 : 0;
  return plan;
}

Detour StreamCounts::plan() {
  const ms_start_plan plan = call_planner();
  Detour detour;
  messages_.clear();
  if (plan.kind == MS_PLAN_DIRECT) {
    detour.resume = fork_ + 1;
    for (const Counted& lane : counted_) {
      const std::uint64_t bytes = sends_.entries[lane.block].bytes;
      if (bytes > 0 || lane.padded_bytes > 0)
        messages_.push_back({lane.channel, lane.padded_bytes > 0 ? lane.padded_bytes : bytes});
    }
  } else {
    detour.resume = plan.kind == MS_PLAN_PART ? fork_ : after_blocks_;
    BoundSchedule bound(ranks_, family_);
    bound.add(schedule_, {plan.steps, plan.step_count});
    connections_->lower_onto(detour.rounds, bound.rounds);
    for (const Lane& lane : detour.rounds.lanes) {
      if (lane.channel != Lane::kLocal) messages_.push_back({lane.channel, lane.bytes});
    }
  }
  connections_->ports().announce_more(messages_, plan.kind != MS_PLAN_PART);
  connections_->stats()->add(messages_);
  return detour;
}

void StreamCounts::give_up(const std::exception& error) noexcept {
  const auto* ours = dynamic_cast<const Error*>(&error);
  error_.emplace(ours != nullptr ? ours->status() : MS_ERR_MEMORY,
                 "planning failed: ", error.what());
  has_error_.store(true, std::memory_order_release);  // orders the error before fault() reads it
}

std::optional<Error> StreamCounts::fault() const {
  if (has_error_.load(std::memory_order_acquire)) return error_;  // pairs with give_up()
  const auto read = [](const ms_tally::i64& word) {
    return __atomic_load_n(&word, __ATOMIC_RELAXED);
  };
  const ms_tally::Fault& fault = sends_.report->fault;
  const auto source = read(fault.source), index = read(fault.note.culprit) - 1;
  const auto rows = read(fault.note.rows), before = read(fault.note.total),
             limit = read(fault.note.limit);
  if (source == 0 || index < 0) return std::nullopt;

  if (source == ms_tally::kNoRoom) {
    const std::string count =
        text("rank ", peers_[index], " sends ", rows, " rows to rank ", rank_);
    if (rows > receives_.most_rows)
      return Error(MS_ERR_USAGE, count, ", which would overflow the dtype of recv_counts");
    return Error(MS_ERR_USAGE, count, ", which after ", before,
                 " from earlier peers would overflow the receive buffer's ", limit);
  }
  const int rank = source == ms_tally::kOwnCount ? rank_ : peers_[source - 1];
  const std::string count = text("on rank ", rank, ", send_counts[", index, "] is ", rows);
  if (rows < 0) return Error(MS_ERR_USAGE, count, ", but must not be negative");
  return Error(MS_ERR_USAGE, count, ", which after ", before,
               " rows for earlier peers would overflow the send buffer's ", limit);
}

std::string StreamCounts::route() const {
  const char* how = "the stream itself moves the true lengths";
  const char* why = "no NIC must be armed for them";
  if (plans_) {
    how = "a native thread plans each start, and posts the true lengths";
    why = "FAST needs every node's sums";
  } else if (is_armed_late_) {
    how = "a native thread posts the true lengths to the NIC";
    why = "the buffers are too large to send whole";
  } else if (is_padded_) {
    how = "the NIC sends fixed pieces, which are armed before the counts exist";
    why = "the buffers are small";
  }
  return text("\tcounts are read in the stream, and ", how, '\t', why, '\n');
}

}  // namespace ms
