// A queue checks the rules of enqueueing for its stream, and keeps requests alive while they run.
// An enqueueing call does all of its work or none, and returns false while the backlog is full.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_set>
#include <vector>

#include "core/graph.hpp"
#include "core/loops.hpp"
#include "core/request.hpp"
#include "stream/stream.hpp"

namespace ms {

class Queue : NonCopyable {
 public:
  using Requests = std::span<Request* const>;

  // Runs on the host if `vendor` is MS_HOST, and otherwise in the CUDA or HIP `stream`.
  Queue(Duration timeout, ms_vendor vendor, void* stream);

  [[nodiscard]] Stream& stream() const { return *stream_; }

  bool start(Requests requests) { return start(requests, false); }
  bool start_and_wait(Requests requests) { return start(requests, true); }
  bool wait(Requests requests);
  bool wait_all(bool senders_only);
  // Enqueues as many replays as fit in the backlog, and subtracts them from `times`.
  bool replay(const Graph& graph, std::uint64_t& times);
  // Enqueues up to `times` replays, which end once the flag is not zero.
  bool loop(const Graph& graph, std::uint64_t times, Loop::Flag flag);
  bool follow(const Queue& other, Ticket ticket);
  bool call(ms_kernel kernel, void* context, const char* name, int* time);
  bool mark_event();
  bool has_room_for_one();
  // Keeps `thing` alive until the graph that the user is now capturing has been destroyed.
  void keep_for_foreign_graph(std::shared_ptr<void> thing);

  void begin_graph(bool by_caller);
  std::unique_ptr<Graph> end_graph();

  // Returns whether the ticket was reached. Throws the stream's failure, if it came first.
  bool await(Ticket ticket, Duration patience);
  bool synchronize(Duration patience);
  void abort();

  // The stream no longer uses anything that was enqueued up to this ticket.
  [[nodiscard]] Ticket retired() const;
  [[nodiscard]] bool is_idle() const;
  [[nodiscard]] Ticket last_use(ms_span span) const;

  // Ends the stream and releases the requests. Returns false while the stream is still running.
  bool close();

  // Gives the request a new schedule, for the starts and replays that are enqueued from now on.
  static void replan(Request& request, const ms_schedule& schedule);

  static std::uint64_t starts(const Request& request);

  // Hangs up an idle or failed request. Returns false while aborted work may still use its buffers.
  static bool withdraw(Request& request);

  // Closes the request, as soon as its queue has finished with it.
  static void free(Request& request);

 private:
  // What we have added to a capture that the user began. We are not told of its replays, which may
  // overlap the queue's own work, so it has its own triggers.
  struct ForeignGraph {
    Graph graph;
    Triggers triggers;
    std::vector<std::shared_ptr<void>> kept;
    bool has_let_go = false;  // whether it has released its requests
  };

  bool start(Requests requests, bool waits);
  void record_starts(Requests requests, bool waits, ArmingPlan&& arming_plan);
  void find_recording();
  void refuse_foreign_capture(std::string_view what);
  void add_to_foreign_graph(Request& request);
  static void release_requests(ForeignGraph& foreign);
  void drop_destroyed_graphs();
  void check_usable(Request& request, std::uint64_t call) const;
  void check_startable(Request& request, std::uint64_t call) const;
  [[nodiscard]] bool is_started(const Request& request) const;
  bool submit_replays(const Graph& graph, std::uint64_t times, const std::shared_ptr<Loop>& loop);
  void settle_loops() { loops_.settle(stream_->failure() != nullptr); }
  void review_loops();
  void add_waits(Requests requests);
  bool wait_locked(Requests requests);
  bool has_room(std::size_t more = 0) {
    return recording_ || stream_->has_room(batch_.size() + more);
  }
  void install_revision(Request& request);
  static void recycle_revisions(Request& request, Ticket retired);
  bool submit_one(const Command& command);
  bool conclude(bool is_reached, const Error* failure);
  void submit(ArmingPlan&& arming_plan = {});
  void verify();
  void book(Request& request, std::size_t commands);
  void unbook(Request& request);
  void unstart(Request& request);
  [[nodiscard]] bool has_work_for(const Request& request) const;
  void verify_finally(Request& request);
  void close_freed();
  std::optional<Error> find_fault();
  void break_requests();

  // One lock guards all queues, since requests move between them and are freed on any thread. It is
  // never held during a wait, and a running stream blocks on it only when it fails.
  static inline std::mutex mutex_;

  const std::uint64_t number_;
  Sequence batch_;              // the commands of the current call
  Graph* recording_ = nullptr;  // null, or the graph being recorded: one of the next two
  std::unique_ptr<Graph> own_graph_;
  ForeignGraph* foreign_ = nullptr;
  std::map<std::uint64_t, ForeignGraph> foreign_graphs_;  // by their captures' ids
  std::atomic<bool> has_foreign_graphs_{false};
  // Only the stream knows how a foreign graph's replays and our starts interleave. So once such a
  // graph needs arming, host functions in the stream announce all starts to the triggers.
  bool announces_in_stream_ = false;
  std::unordered_set<RequestPtr> booked_;
  std::vector<Request*> started_;
  std::vector<Request*> awaited_;
  std::vector<Request*> freed_;
  std::atomic<bool> has_started_{false};  // mirrors !started_.empty(), for readers with no lock
  std::atomic<bool> has_freed_{false};
  std::atomic<bool> needs_verifying_{false};
  std::atomic<bool> has_loops_{false};  // whether it has ever had one
  bool is_broken_ = false;
  Loops loops_;
  Triggers triggers_;
  std::unique_ptr<Stream> stream_;  // last, so that it stops before the other members are destroyed
};

}  // namespace ms
