// The rounds of an all-to-allv whose counts are made in the stream. Each start runs
//
//     tally the sends;  exchange notes;  tally the receives;  [fork];  move the blocks
//
// with base/tally.hpp. The blocks move in counted lanes, so the stream needs no help. There is a
// fork (stream/planner.hpp) only if a NIC must be told the true lengths, or FAST may be wanted.
#pragma once

#include <atomic>

#include "core/connections.hpp"
#include "stream/planner.hpp"

namespace ms {

class StreamCounts final : private Planner, NonCopyable {
 public:
  // Adds two rounds to `bound`: one that declares the pipes, and that of the notes.
  StreamCounts(const Comm& comm, const ms_schedule& schedule, Place place, BoundSchedule& bound);

  // Returns a lease that also keeps the notes, which a transport may read after the request's end.
  [[nodiscard]] std::shared_ptr<void> extend(std::shared_ptr<void> lease) const {
    return std::make_shared<std::pair<std::shared_ptr<void>, std::shared_ptr<void>>>(
        std::move(lease), workspace_);
  }

  // Call these in this order, once the links have connected.
  void enlist_in(Program& program, Connections& connections);
  void lower_onto(Rounds& rounds, BoundSchedule::Round& notes);
  [[nodiscard]] std::string route() const;

  // Returns why a start has stalled for good, if it has. Any thread may call this.
  [[nodiscard]] std::optional<Error> fault() const;

 private:
  // A counted lane, and the index of its block.
  struct Counted {
    std::uint32_t channel;
    std::size_t block;
    std::size_t padded_bytes;  // 0 unless it is padded
  };

  [[nodiscard]] std::size_t fork() const override { return fork_; }
  [[nodiscard]] std::size_t widest_round() const override {
    return plans_ ? spec_.widest_round : 0;
  }
  [[nodiscard]] bool is_urgent() const override { return connections_->ports().await_more(); }
  Detour plan() override;
  void give_up(const std::exception& error) noexcept override;

  void allocate(Place place);
  [[nodiscard]] Key key_of(std::size_t peer, Direction direction, bool is_piped) const;
  [[nodiscard]] bool is_small(const Link& link) const;
  [[nodiscard]] Lane counted_lane(std::size_t peer, Direction direction) const;
  [[nodiscard]] Lane own_lane() const;
  void add_blocks(Rounds& rounds);
  [[nodiscard]] ms_start_plan call_planner();

  ms_schedule schedule_;
  const ms_stream_counts& spec_;
  std::span<const int> peers_;
  int rank_, ranks_;
  Key family_;
  BoundSchedule before_, after_;  // the local work around the exchange

  std::shared_ptr<std::byte> workspace_;  // where the stream runs: the notes and the blocks
  Pages published_;                       // the report and the entries
  Pages tables_;                          // the planner's
  ms_tally::Tally sends_{}, receives_{};

  Connections* connections_ = nullptr;
  bool plans_ = false;          // the schedule's planner is in use
  bool is_armed_late_ = false;  // some NIC is armed only once the counts are known
  bool is_padded_ = false;      // some NIC is armed before that
  Lane fork_lane_;
  std::size_t fork_ = 0, after_blocks_ = 0;  // rounds
  std::vector<Counted> counted_;             // in the order of their rounds

  // Only the thread that plans uses these.
  int calls_ = 0;
  std::vector<std::int64_t> bytes_;  // as the blocks are ordered
  std::vector<Carried> messages_;

  std::optional<Error> error_;
  std::atomic<bool> has_error_{false};
};

}  // namespace ms
