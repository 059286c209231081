#include "core/matcher.hpp"

#include "base/rank_process.hpp"
#include "mpistream_runtime.h"

namespace ms {
namespace {

constexpr std::size_t kMostNamed = 4;

// Describes the peer's end of a message, given the key of our end.
std::string describe_partner(const Key& key) {
  if (key.sequence != 0) return text("collective number ", key.sequence);
  return text(key.parts != 0 ? "a partitioned " : "a ",
              key.direction == Direction::kSend ? "receive" : "send", " with tag ", key.tag);
}

}  // namespace

bool Matcher::may_call_mpi() const {
  return mpi_.thread_multiple() || std::this_thread::get_id() == mpi_thread_;
}

void Matcher::post(Key key, std::uint64_t id, Record::Body body) {
  const int peer = std::exchange(key.peer, rank_);
  key.direction = key.direction == Direction::kSend ? Direction::kReceive : Direction::kSend;
  mailbox_.post(peer, encode({key, id, std::move(body)}));
  ++record_counts_[peer].sent;
  is_flushed_ = false;
}

void Matcher::offer(Link& link, const Routing& routing) {
  rank_process::refuse_in_child();
  const std::scoped_lock lock(mutex_);
  link.id = ++last_id_;
  Offer offer = link.open(routing);
  offer.records_seen = record_counts_[link.key().peer].seen;
  post(link, std::move(offer));

  const auto arrived = unexpected_.find(link.key());
  if (arrived == unexpected_.end()) {
    waiting_[link.key()].push_back({&link, 0});
    return;
  }
  pair(link, arrived->second.front());
  arrived->second.pop_front();
  if (arrived->second.empty()) unexpected_.erase(arrived);
}

void Matcher::poll() {
  rank_process::refuse_in_child();
  const std::scoped_lock lock(mutex_);
  if (mailbox_.is_agreed()) return;
  read_records();
  is_flushed_ = mailbox_.flush();
}

void Matcher::read_records() {
  while (const auto message = mailbox_.receive()) {
    Record record = decode(*message);
    if (record.key.peer < 0 || record.key.peer >= size_) throw Reader::damaged();
    ++record_counts_[record.key.peer].seen;
    if (std::holds_alternative<Offer>(record.body)) {
      on_offer(std::move(record));
    } else if (std::holds_alternative<Notice>(record.body)) {
      on_notice(record);
    } else if (const auto* departure = std::get_if<Departure>(&record.body)) {
      spread(record.id, *departure);
    } else if (std::holds_alternative<Stop>(record.body)) {
      on_stop(record);
    } else {
      on_refusal(record);
    }
  }
  if (is_leaving_) refuse_offers();
}

void Matcher::on_offer(Record record) {
  const std::uint64_t records_seen = std::get<Offer>(record.body).records_seen;
  const auto places = waiting_.find(record.key);
  std::optional<Place> partner;
  if (places != waiting_.end()) {
    while (!partner && !places->second.empty()) {
      const Place place = places->second.front();
      places->second.pop_front();
      if (place.link != nullptr || place.notice_number > records_seen) partner = place;
    }
    if (places->second.empty()) waiting_.erase(places);
  }
  if (!partner) {
    unexpected_[record.key].push_back(std::move(record));
  } else if (partner->link != nullptr) {
    pair(*partner->link, record);
  }
}

void Matcher::pair(Link& link, const Record& record) {
  if (!link.connect(rank_, std::get<Offer>(record.body))) post(link, Notice{});
  if (link.state() != Link::State::kConnected) return;
  link.peer_id = record.id;
  by_peer_id_[{record.key.peer, record.id}] = &link;
}

void Matcher::on_refusal(const Record& record) {
  const auto places = waiting_.find(record.key);
  if (places == waiting_.end()) return;
  std::erase_if(places->second, [&](const Place& place) {
    if (place.link == nullptr || place.link->id != record.id) return false;
    place.link->fail(Error(MS_ERR_PEER, place.link->what(), ": rank ", record.key.peer,
                           " has freed its communicator, or is exiting, and has not matched it",
                           near_misses(record.key), departures_.cause(false)));
    return true;
  });
}

void Matcher::on_notice(const Record& record) {
  if (record.id == 0) {
    const auto family = leavers_.find({.sequence = record.key.sequence, .space = record.key.space});
    if (family != leavers_.end())
      family->second[record.key.peer] = std::get<Notice>(record.body).finishes;
    return;
  }
  const auto paired = by_peer_id_.find({record.key.peer, record.id});
  if (paired != by_peer_id_.end()) {
    paired->second->peer_notice = std::get<Notice>(record.body);
    return;
  }
  const auto offers = unexpected_.find(record.key);
  if (offers == unexpected_.end()) return;
  for (auto offer = offers->second.begin(); offer != offers->second.end(); ++offer) {
    if (offer->id != record.id) continue;
    offers->second.erase(offer);
    if (offers->second.empty()) unexpected_.erase(offers);
    lately_withdrawn_.push_back(record.key);
    if (lately_withdrawn_.size() > kMostNamed) lately_withdrawn_.pop_front();
    return;
  }
}

std::string Matcher::near_misses(const Key& key) const {
  std::vector<std::string> misses;
  for (auto other = unexpected_.lower_bound({key.peer});
       other != unexpected_.end() && other->first.peer == key.peer && misses.size() < kMostNamed;
       ++other) {
    std::string miss = describe_partner(other->first);
    if (other->first.space != key.space) miss += " on another communicator";
    if (misses.empty() || misses.back() != miss) misses.push_back(std::move(miss));
  }
  for (const Key& other : lately_withdrawn_) {
    if (other.peer == key.peer) misses.push_back(describe_partner(other) + ", since freed");
  }
  std::string list;
  for (const std::string& miss : misses) list += (list.empty() ? "" : "; ") + miss;
  return list.empty() ? list : text(" (it has offered ", list, ")");
}

bool Matcher::test(std::span<const std::unique_ptr<Link>> links, std::string& missing) {
  const std::scoped_lock lock(mutex_);
  missing = "its match records have not left yet";
  if (!is_flushed_) return false;  // the peer needs our offers even to learn of an error

  missing.clear();
  std::size_t unpaired = 0;
  for (const auto& link : links) {
    if (const auto& error = link->error()) throw Error(*error);
    if (link->state() == Link::State::kConnected || ++unpaired > kMostNamed) continue;
    missing += text(missing.empty() ? "" : "; ", link->what(), ": rank ", link->key().peer,
                    " has not matched it", near_misses(link->key()));
  }
  if (unpaired > kMostNamed) missing += text("; and ", unpaired - kMostNamed, " more");
  return unpaired == 0;
}

std::set<int> Matcher::awaited_peers(std::span<const std::unique_ptr<Link>> links) {
  const std::scoped_lock lock(mutex_);
  std::set<int> peers;
  for (const auto& link : links) {
    const auto& error = link->error();
    if (error && error->status() == MS_ERR_PEER) throw Error(*error);
    if (link->state() == Link::State::kOffered) peers.insert(link->key().peer);
  }
  departures_.check_failure();
  return peers;
}

void Matcher::close(Link& link, std::uint64_t finishes) noexcept {
  try {
    const std::scoped_lock lock(mutex_);
    const Link::State state = link.state();
    const bool peer_notices = link.close();
    if (state == Link::State::kOffered) {
      post(link, Notice{});
      for (Place& place : waiting_[link.key()]) {
        if (place.link == &link) place = {nullptr, record_counts_[link.key().peer].sent};
      }
    } else if (state == Link::State::kConnected) {
      by_peer_id_.erase({link.key().peer, link.peer_id});
      const std::uint64_t spoiled = link.channel() ? link.channel()->abandoned_start() : 0;
      if (!peer_notices) post(link, Notice{finishes, spoiled});
    }
    if (!is_flushed_ && may_call_mpi()) is_flushed_ = mailbox_.flush();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // Losing the notice is harmless: the peer then times out.
  }
}

void Matcher::poll_if_allowed() {
  if (may_call_mpi()) poll();
}

std::optional<Notice> Matcher::notice_for(const Link& link) {
  const std::scoped_lock lock(mutex_);
  return link.peer_notice;
}

void Matcher::post_stop(const Link& link, const Stop& stop) noexcept {
  try {
    const std::scoped_lock lock(mutex_);
    if (link.state() != Link::State::kConnected) return;
    post(link, stop);
    if (may_call_mpi()) is_flushed_ = mailbox_.flush();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): as in close()
  }
}

void Matcher::on_stop(const Record& record) {
  constexpr std::size_t kMostKept = 64;
  const auto paired = by_peer_id_.find({record.key.peer, record.id});
  if (paired == by_peer_id_.end()) return;
  std::vector<Stop>& stops = paired->second->peer_stops;
  if (stops.size() == kMostKept) stops.erase(stops.begin());
  stops.push_back(std::get<Stop>(record.body));
}

std::optional<Stop> Matcher::stop_for(const Link& link, const Stop& own) {
  const std::scoped_lock lock(mutex_);
  for (const Stop& stop : link.peer_stops) {
    if (stop.number == own.number && stop.before == own.before) return stop;
  }
  return std::nullopt;
}

void Matcher::watch(const Key& family) {
  const std::scoped_lock lock(mutex_);
  leavers_.try_emplace(family);
}

void Matcher::leave(const Key& family, std::span<const int> watchers,
                    std::uint64_t finishes) noexcept {
  try {
    const std::scoped_lock lock(mutex_);
    if (leavers_.erase(family) == 0) return;
    for (const int watcher : watchers) {
      post({.peer = watcher, .sequence = family.sequence, .space = family.space}, 0,
           Notice{finishes});
    }
    if (may_call_mpi()) is_flushed_ = mailbox_.flush();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): as in close()
  }
}

std::optional<int> Matcher::rank_that_left(const Key& family, std::uint64_t step) {
  const std::scoped_lock lock(mutex_);
  const auto leavers = leavers_.find(family);
  if (leavers == leavers_.end()) return std::nullopt;
  for (const auto& [rank, finishes] : leavers->second) {
    if (finishes < step) return rank;
  }
  return std::nullopt;
}

void Matcher::spread(std::uint64_t series, const Departure& departure) {
  if (!departures_.add(series, departure)) return;
  for (std::int64_t distance = 1; distance < size_; distance *= 2) {
    const auto peer = static_cast<int>((rank_ + distance) % size_);
    if (peer != departure.rank) post({.peer = peer}, series, departure);
  }
}

void Matcher::depart(std::uint64_t series, std::uint64_t calls, std::string why) {
  rank_process::refuse_in_child();
  const std::scoped_lock lock(mutex_);
  if (mailbox_.is_agreed()) return;  // nobody is left to tell
  is_leaving_ |= series == MS_SERIES_CALLS;
  read_records();  // another rank's departure may make ours redundant
  spread(series, {rank_, calls, std::move(why)});
  is_flushed_ = mailbox_.flush();
}

void Matcher::check_leavers(std::uint64_t series, std::uint64_t call) {
  std::unique_lock lock(mutex_);
  if (const Time now = Clock::now(); now >= next_look_for_leavers_) {
    next_look_for_leavers_ = now + 10ms;
    lock.unlock();
    poll_if_allowed();
    lock.lock();
  }
  departures_.check(series, call);
}

void Matcher::check_failure() {
  const std::scoped_lock lock(mutex_);
  departures_.check_failure();
}

std::string Matcher::cause_of_loss(bool is_collective) {
  // MPI may fetch only one message for each probe, and the news may be behind many others.
  constexpr int kPolls = 64;
  try {
    for (int count = 0; count < kPolls; ++count) poll_if_allowed();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the loss is the error to give
  }
  const std::scoped_lock lock(mutex_);
  return departures_.cause(is_collective);
}

void Matcher::refuse_offers() {
  for (const auto& [key, offers] : std::exchange(unexpected_, {})) {
    for (const Record& offer : offers) post(key, offer.id, Refusal{});
  }
}

bool Matcher::agree_to_close() {
  const std::scoped_lock lock(mutex_);
  if (mailbox_.is_agreed()) return true;
  is_leaving_ = true;
  read_records();
  return mailbox_.agree_to_close();
}

bool Matcher::close() {
  const std::scoped_lock lock(mutex_);
  return mailbox_.close();
}

}  // namespace ms
