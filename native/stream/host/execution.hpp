// Runs a program's lanes on the host, for one thread at a time. Every replayed step runs this code,
// so it does not allocate, lock or make system calls, except in a Driver or a Planner.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <optional>
#include <vector>

#include "stream/program.hpp"
#include "stream/stall.hpp"

namespace ms {

inline void raise_flag(const Signal& signal, std::uint64_t slot, std::uint64_t count) {
  std::uint64_t* flag = signal.flag + slot * signal.slot_stride;
  if (signal.is_doorbell) [[unlikely]] {
    // Orders the stream's stores to memory before the store that lets the device read them.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    *static_cast<volatile std::uint64_t*>(flag) = 1;
  } else {
    // Release: orders our reads and writes of the buffer before the flag that hands it over.
    __atomic_store_n(flag, count, __ATOMIC_RELEASE);
  }
}

inline bool is_open(const Gate& gate, std::uint64_t slot, std::uint64_t count) {
  if (gate.flag == nullptr) return true;
  const std::uint64_t* flag = gate.flag + slot * gate.slot_stride;
  // Acquire: orders the flag before our use of the buffer that it hands over.
  const std::uint64_t value = __atomic_load_n(flag, __ATOMIC_ACQUIRE);
  return static_cast<std::int64_t>(value - count) >= -gate.lag;  // safe across a wrap
}

inline void end_write(WriteGuard& guard) {
  // Release: orders our writes to the peer's buffer before the store that says they have ended.
  __atomic_store_n(&guard.is_writing, 0, __ATOMIC_RELEASE);
}

// Returns false if the peer has taken its buffer back.
inline bool begin_write(WriteGuard& guard) {
  if (__atomic_load_n(&guard.is_withdrawn, __ATOMIC_RELAXED) != 0) return false;
  // Orders the store of our intent before the second load of the withdrawal.
  __atomic_store_n(&guard.is_writing, 1, __ATOMIC_SEQ_CST);
  if (__atomic_load_n(&guard.is_withdrawn, __ATOMIC_SEQ_CST) == 0) return true;
  end_write(guard);
  return false;
}

class Execution final : public Executable {
 public:
  Execution(Program program, Rounds rounds);

  Revision* revise(Rounds rounds) override;
  void recycle(Revision* spent) override;
  // The revision takes the old rounds, so that the stream's thread frees nothing.
  void install(Revision& revision) { std::swap(course_, static_cast<Spare&>(revision).course); }

  [[nodiscard]] std::size_t bytes() const { return course_.bytes; }
  [[nodiscard]] bool has_driver() const { return !program().drivers.empty(); }

  [[nodiscard]] bool is_done() const { return unfinished_ == 0; }
  [[nodiscard]] std::uint64_t finishes() const override {
    return finishes_.load(std::memory_order_relaxed);
  }

  [[nodiscard]] Stuck stuck() const;
  // Divides a wait's idle time among the unfinished lanes.
  void charge(Duration idle) const;
  // Returns the peer of the last unfinished lane, for the trace. Receives come last in a round.
  [[nodiscard]] int awaited_peer() const;
  [[nodiscard]] std::uint64_t starts() const { return starts_; }

  // start() and advance() go as far as they can without waiting. advance() says if anything moved.
  void start() {
    ++starts_;
    begin_round(0);
    advance();
  }

  void note_wait() { waits_ = starts_; }

  bool advance() {
    bool moved = false;
    while (unfinished_ > 0) {
      for (Cursor* cursor = first_; cursor != last_; ++cursor) {
        if (!cursor->is_done) moved |= advance_lane(*cursor);
      }
      if (unfinished_ > 0) break;
      begin_round(round_ + 1);
    }
    return moved;
  }

  Execution* next_in_flight = nullptr;
  trace::Slot span = trace::kNoSlot;  // the trace span of the current start

 private:
  struct Cursor {
    const Lane* lane = nullptr;
    std::uint64_t count = 0;  // pieces so far, across starts
    std::uint64_t piece = 0;  // the next piece of this start
    std::uint64_t slot = 0;
    // Each poll also fetches these from the slot, so that their misses overlap with the flag's.
    std::size_t watched_bytes = 0;
    bool is_done = true;
    bool is_simple = false;    // the copy runs whole, in one piece, with no BulkCopier
    bool takes_turns = false;  // the other lanes advance after each piece
    Shuttle::Block shuttled = Shuttle::kNeither;  // It stands in for the slots in this start.
    std::optional<BulkCopier> copier;
  };

  struct RoundTables {
    RoundTables(Rounds rounds, const std::uint64_t* waits);

    Rounds rounds;
    std::vector<Cursor> cursors;
    std::size_t bytes = 0;
    std::size_t stop = 0;  // the fork, if that is still to come, or else the number of rounds
  };

  struct Spare final : Revision {
    Spare(Rounds rounds, const std::uint64_t* waits) : course(std::move(rounds), waits) {}
    RoundTables course;
  };

  static void aim(Cursor& cursor, const Lane& lane, std::size_t round_bytes);

  void begin_round(std::size_t round) {
    if (round == course_.stop && (program().planner == nullptr || !turn(round))) {
      finishes_.store(starts_, std::memory_order_relaxed);
      return;
    }
    round_ = round;
    first_ = round == 0 ? course_.cursors.data() : last_;
    last_ = course_.cursors.data() + course_.rounds.ends[round];
    unfinished_ = last_ - first_;
    for (Cursor* cursor = first_; cursor != last_; ++cursor) {
      cursor->piece = 0;
      cursor->is_done = false;
      const Lane& lane = *cursor->lane;
      if (lane.is_piped) {
        take_turn_on_pipe(lane, *cursor);
      } else if (lane.open.flag != nullptr) {
        raise_flag(lane.open, 0, starts_);
      }
    }
  }

  bool advance_lane(Cursor& cursor) {
    const Lane& lane = *cursor.lane;
    bool moved = false;
    if (lane.driver != nullptr && lane.gate.flag != nullptr) moved = lane.driver->drive();
    while (cursor.piece < lane.pieces) {
      for (std::size_t at = 0; at < cursor.watched_bytes; at += kCacheLine)
        __builtin_prefetch(lane.first_slot + cursor.slot * lane.slots.stride + at);
      if (!is_open(lane.gate, cursor.slot, cursor.count + 1)) return moved;
      if (lane.guard != nullptr && !begin_write(*lane.guard)) return moved;
      if (lane.shuttle != nullptr) {
        shuttle_piece(lane, cursor);
      } else if (cursor.is_simple) {
        lane.copy.run(shift_to_slot(lane, cursor));
      } else {
        copy_piece(lane, cursor);
      }
      ++cursor.count;
      ++cursor.piece;
      if (lane.is_piped) {
        signal_on_pipe(lane, cursor);
      } else if (lane.signal.flag != nullptr) {
        raise_flag(lane.signal, cursor.slot, cursor.count);
      }
      if (lane.guard != nullptr) end_write(*lane.guard);
      cursor.slot = cursor.slot + 1 == lane.slots.count ? 0 : cursor.slot + 1;
      moved = true;
      if (cursor.takes_turns && cursor.piece < lane.pieces) return true;
    }
    if (lane.driver != nullptr && lane.gate.flag == nullptr) moved |= lane.driver->drive();
    if (!is_open(lane.close, 0, lane.is_piped ? cursor.count : starts_)) return moved;
    cursor.is_done = true;
    --unfinished_;
    return true;
  }

  static Shift shift_to_slot(const Lane& lane, const Cursor& cursor) {
    const auto shift = static_cast<std::ptrdiff_t>(cursor.slot * lane.slots.stride -
                                                   cursor.piece * lane.piece_bytes);
    return {lane.staging == Lane::Staging::kTarget ? shift : 0,
            lane.staging == Lane::Staging::kSource ? shift : 0};
  }

  void copy_piece(const Lane& lane, Cursor& cursor);
  void shuttle_piece(const Lane& lane, Cursor& cursor);
  void tally(const ms_tally::Tally& tally);
  // Leads into a detour or out of one, and changes `round`. Returns false if the start has ended.
  bool turn(std::size_t& round);
  void take_turn_on_pipe(const Lane& lane, Cursor& cursor);
  static void signal_on_pipe(const Lane& lane, const Cursor& cursor);

  RoundTables course_;
  Cursor* first_ = nullptr;
  Cursor* last_ = nullptr;
  std::size_t round_ = 0;
  std::ptrdiff_t unfinished_ = 0;
  std::uint64_t starts_ = 0;
  std::uint64_t waits_ = 0;  // the last awaited start; not updated if that had already finished
  std::atomic<std::uint64_t> finishes_{0};
  std::vector<std::uint64_t> pieces_by_channel_;  // the pieces that each pipe has carried
  std::list<Spare> spares_;                       // only revise() and recycle() change this list
  std::optional<RoundTables> home_;               // the program's own rounds, during a detour
  std::size_t resume_ = 0;
};

}  // namespace ms
