// Pairs links by exchanging one offer each way, under one mutex. There is no reply to wait for, so
// a rank that has sent its offers holds nobody up, whatever it does next.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "core/departures.hpp"
#include "core/link.hpp"
#include "core/mailbox.hpp"

namespace ms {

class Matcher {
 public:
  Matcher(const Mpi& mpi, int rank, int size)
      : mpi_(mpi), rank_(rank), size_(size), mailbox_(mpi, Mpi::kMatchTag), departures_(rank) {}

  // Poll first, so as not to pair with an offer that is already withdrawn.
  void offer(Link& link, const Routing& routing);
  void poll();
  // Below MPI_THREAD_MULTIPLE, only the thread that last called this makes MPI calls unasked.
  void adopt_thread() { mpi_thread_ = std::this_thread::get_id(); }

  // Returns whether all the links are connected and their offers sent. If not, `missing` says what
  // is lacking. Throws the error of a link that has failed.
  bool test(std::span<const std::unique_ptr<Link>> links, std::string& missing);

  // Returns the peers of the links that are still unpaired. Throws if a peer has refused.
  std::set<int> awaited_peers(std::span<const std::unique_ptr<Link>> links);

  // Any thread may call these three. They call MPI only where its thread level allows that.
  void poll_if_allowed();
  void close(Link& link, std::uint64_t finishes) noexcept;
  std::optional<Notice> notice_for(const Link& link);

  // These two tell the peer of a loop's early end, and find the peer's for the same loop.
  void post_stop(const Link& link, const Stop& stop) noexcept;
  std::optional<Stop> stop_for(const Link& link, const Stop& own);

  // A rank that leaves a collective tells its `watchers` as well as its peers, so a failure crosses
  // a long ring in a few hops. rank_that_left() finds a rank that left before finishing `step`.
  void watch(const Key& family);
  void leave(const Key& family, std::span<const int> watchers, std::uint64_t finishes) noexcept;
  std::optional<int> rank_that_left(const Key& family, std::uint64_t step);

  // The news that a rank has left a series of calls goes to the ranks 1, 2, 4 ... after it, and
  // each passes it on. See mpistream_runtime.h and core/departures.hpp.
  void depart(std::uint64_t series, std::uint64_t calls, std::string why);
  void check_leavers(std::uint64_t series, std::uint64_t call);
  void check_failure();
  std::string cause_of_loss(bool is_collective);

  // Both are collective. Repeat each until it returns true. The first refuses all unpaired offers.
  bool agree_to_close();
  bool close();

 private:
  // One of our offers that is still unpaired. A withdrawn offer keeps its place, because the peer
  // may pair with it before our notice arrives. Offer::records_seen tells whether it could have.
  struct Place {
    Link* link = nullptr;
    std::uint64_t notice_number = 0;
  };
  struct RecordCounts {
    std::uint64_t sent = 0;
    std::uint64_t seen = 0;
  };

  void post(Key key, std::uint64_t id, Record::Body body);
  void post(const Link& link, Record::Body body) { post(link.key(), link.id, std::move(body)); }
  void read_records();
  void on_offer(Record record);
  void on_notice(const Record& record);
  void on_refusal(const Record& record);
  void on_stop(const Record& record);
  void spread(std::uint64_t series, const Departure& departure);
  void refuse_offers();
  void pair(Link& link, const Record& record);
  [[nodiscard]] std::string near_misses(const Key& key) const;
  [[nodiscard]] bool may_call_mpi() const;

  const Mpi& mpi_;
  const int rank_;
  const int size_;
  std::atomic<std::thread::id> mpi_thread_ = std::this_thread::get_id();

  std::mutex mutex_;
  Mailbox mailbox_;
  Departures departures_;
  Time next_look_for_leavers_{};
  bool is_leaving_ = false;
  bool is_flushed_ = true;
  std::uint64_t last_id_ = 0;
  std::unordered_map<int, RecordCounts> record_counts_;
  std::map<Key, std::deque<Place>> waiting_;
  std::map<Key, std::deque<Record>> unexpected_;
  std::map<Key, std::map<int, std::uint64_t>>
      leavers_;  // for each watched collective, the ranks that left and their finished starts
  std::deque<Key> lately_withdrawn_;
  std::map<std::pair<int, std::uint64_t>, Link*> by_peer_id_;
};

}  // namespace ms
