// Pairs links by exchanging one offer each way. There is no reply to wait for, so a rank that has
// sent its offers holds nobody up, whatever it does next.
#pragma once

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

  void offer(Link& link, const Routing& routing);
  void poll();

  // Whether all the links are connected and their offers have left; if not, what is `missing`.
  // Throws the error of one that failed.
  bool test(std::span<const std::unique_ptr<Link>> links, std::string& missing);

  // The peers of the links that have no partner yet. Throws if one of them has refused.
  std::set<int> awaited_peers(std::span<const std::unique_ptr<Link>> links);

  // These may be called on any thread.
  void poll_if_allowed();
  void close(Link& link, std::uint64_t finishes) noexcept;
  std::optional<Notice> notice_for(const Link& link);

  // A rank that leaves a collective tells some others besides its peers, so that a failure crosses
  // a long ring in a few hops. rank_that_left() finds one that left before finishing `step`.
  void watch(const Key& family);
  void leave(const Key& family, std::span<const int> watchers, std::uint64_t finishes) noexcept;
  std::optional<int> rank_that_left(const Key& family, std::uint64_t step);

  // The news that a rank has left a series of calls goes to the ranks 1, 2, 4 ... after it, and
  // each passes it on. See mpistream_runtime.h, and Departures.
  void depart(std::uint64_t series, std::uint64_t calls, std::string why);
  void check_leavers(std::uint64_t series, std::uint64_t call);
  void check_failure();
  std::string cause_of_loss(bool is_collective);

  // Both are collective; repeat each until true. During the first it refuses every offer.
  bool agree_to_close();
  bool close();

 private:
  // An offer of ours that has no partner yet. A withdrawn one keeps its place, because the peer
  // may pair with it before our notice arrives; the peer's offer will say whether it could have.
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
  void spread(std::uint64_t series, const Departure& departure);
  void refuse_offers();
  void pair(Link& link, const Record& record);
  [[nodiscard]] std::string near_misses(const Key& key) const;
  [[nodiscard]] bool may_call_mpi() const;

  const Mpi& mpi_;
  const int rank_;
  const int size_;
  const std::thread::id creator_ = std::this_thread::get_id();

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
      leavers_;  // of each watched family, with their finishes
  std::deque<Key> lately_withdrawn_;
  std::map<std::pair<int, std::uint64_t>, Link*> by_peer_id_;
};

}  // namespace ms
