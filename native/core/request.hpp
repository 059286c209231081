#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/connections.hpp"
#include "core/diagnosis.hpp"
#include "core/part_match.hpp"
#include "stream/stream.hpp"

namespace ms {

class Queue;

// Matches a schedule with its peers, and then loads it as an executable that a stream can run.
class Request final : public std::enable_shared_from_this<Request>, NonCopyable {
 public:
  // Records the request's use on a queue. Queue manages it, under the enqueue lock.
  struct Booking {
    static constexpr std::size_t kNotStarted = -1;

    Queue* queue = nullptr;
    Ticket last_use = 0;
    std::size_t started_index = kNotStarted;
    std::uint64_t call = 0;        // the last enqueue call that named it
    std::uint64_t starts = 0;      // outside loops
    std::uint64_t loops = 0;       // that are enqueued or have run (core/loops.hpp)
    std::uint64_t looped = 0;      // the starts of the loops that have ended
    Revision* revision = nullptr;  // to be installed before the next start
    std::deque<std::pair<Ticket, Revision*>> installed;  // each is in use until its ticket
    std::size_t foreign_graphs = 0;  // the user's live GPU graphs that captured it
    bool has_final_plan = false;     // set by such a capture, which fixes the plan
    bool lacks_plan = false;
    bool is_withdrawn = false;
    bool is_freed = false;
    bool is_broken = false;

    [[nodiscard]] bool is_started() const { return started_index != kNotStarted; }
    [[nodiscard]] std::uint64_t all_starts() const { return starts + looped; }
  };

  Request(Comm& comm, const ms_request_spec& spec);
  ~Request() { close(); }

  [[nodiscard]] const std::string& name() const { return name_; }
  // Returns whether a stream at `place` can run the request.
  [[nodiscard]] bool suits(Place place) const { return place == place_ || !has_steps_; }
  // A request with no memory, such as a barrier, takes the place of its first queue.
  void settle_on(Place place);
  [[nodiscard]] bool has_no_place() const { return has_no_place_; }
  [[nodiscard]] Place place() const { return place_; }
  [[nodiscard]] bool sends() const { return sends_; }
  [[nodiscard]] bool is_partitioned() const { return part_match_ != nullptr; }
  [[nodiscard]] bool uses(ms_span span) const;
  [[nodiscard]] bool arrives_early() const;

  void offer();
  // Returns whether the request is matched, or says what is `missing`. Throws if it never will be.
  bool test_match(std::string& missing);

  // Throws if it is known that a peer will never match the request.
  void check_peers() const;

  // Returns null until the request is matched.
  [[nodiscard]] Executable* executable() const { return matched_.load(std::memory_order_acquire); }
  [[nodiscard]] std::string routes() const { return connections_->routes(); }
  // Returns null once the request is closed.
  [[nodiscard]] const Connections* connections() const { return connections_.get(); }
  // Returns null unless the request is partitioned, matched and open.
  [[nodiscard]] Partitions* partitions() const {
    return executable() != nullptr ? connections_->partitions() : nullptr;
  }
  [[nodiscard]] std::uint64_t message_bytes() const;
  [[nodiscard]] const std::vector<Arming>& armings() const { return armings_; }

  // These turn a new schedule into a revision for later starts, over the pipes already matched.
  [[nodiscard]] Rounds lower(const ms_schedule& schedule);
  Revision* revise(Rounds rounds);
  // Call this when the latest revision goes into a stream, in front of the next start.
  void note_install() { connections_->stats()->adopt_plan(booking.all_starts()); }

  [[nodiscard]] bool needs_verifying() const { return needs_verifying_; }
  // Throws if a start that has finished lost data or broke a rule.
  void verify();

  // Tells the peers that the request will do no more. A stream may still be running it.
  void hang_up() noexcept;
  // After hang_up(), returns whether a live peer's transfer is still writing one of the buffers.
  [[nodiscard]] bool is_being_written() const;
  // Gives up the channels and buffers. No stream may be running the request.
  void close() noexcept;

  Booking booking;

 private:
  void load();
  [[nodiscard]] trace::Label label() const;
  Rounds lower(BoundSchedule bound);

  std::string name_;
  Place place_;
  std::vector<ms_span> spans_;
  bool has_no_place_ = false;
  bool has_steps_ = false;
  bool has_lanes_ = false;
  bool sends_ = false;
  std::optional<std::uint64_t> size_;  // a collective's bytes, if they are the same on all ranks
  std::vector<std::shared_ptr<gpu::Event>> producers_;
  BoundSchedule bound_;  // until it is matched
  std::shared_ptr<Connections> connections_;
  std::unique_ptr<Diagnosis> diagnosis_;
  std::unique_ptr<PartMatch> part_match_;  // null unless it is partitioned

  // Only a request that can be replanned has these.
  std::optional<std::size_t> capacity_;
  std::vector<BoundSchedule::Round> prologue_;  // local work around every plan
  std::vector<BoundSchedule::Round> epilogue_;

  std::mutex match_mutex_;
  bool is_offered_ = false;
  std::optional<Error> load_error_;
  std::optional<std::pair<Program, Rounds>> unplaced_;
  std::vector<Arming> armings_;
  bool needs_verifying_ = false;
  std::unique_ptr<Executable> executable_;
  std::atomic<Executable*> matched_{nullptr};
};

using RequestPtr = std::shared_ptr<Request>;

}  // namespace ms
