#include "runtime/agreement.hpp"

#include <cstring>
#include <deque>
#include <map>
#include <thread>

#include "runtime/guard.hpp"

namespace ms {
namespace {

constexpr std::int64_t kFailedBit = 1 << 30;  // above every hash, so the maximum finds a failure

// Decodes the statement that the maximum or the minimum has picked.
struct Side {
  Side(std::span<const std::int64_t> words, std::int64_t flip)
      : hash((words[0] ^ flip) >> 32),
        rank(static_cast<std::int32_t>(words[0] ^ flip)),
        status(static_cast<ms_status>((words[1] ^ flip) & 0xFF)) {
    for (const std::int64_t word : words.subspan(2)) {
      const auto letters = static_cast<std::uint32_t>(word ^ flip);
      statement.append(reinterpret_cast<const char*>(&letters), sizeof letters);
    }
    statement.erase(statement.find_last_not_of('\0') + 1);
  }

  std::int64_t hash;
  int rank;
  ms_status status;
  std::string statement;
};

// A collective cannot be cancelled, so each agreement stays here while MPI is working on it.
struct OpenAgreements {
  // Drops the oldest agreements that have arrived.
  static void sweep(std::deque<std::shared_ptr<Agreement>>& open) {
    while (!open.empty() && open.front()->has_arrived()) open.pop_front();
  }

  // Every MPI call visits every open collective, so a rank that runs far ahead would take quadratic
  // time. It waits for the others instead, but only for as long as they are seen to follow.
  void keep_in_step(std::deque<std::shared_ptr<Agreement>>& open) {
    constexpr std::size_t kMostAhead = 32;
    for (Time moved = Clock::now();
         open.size() > kMostAhead && open.front() != given_up_on.lock();) {
      if (open.front()->has_arrived()) {
        open.pop_front();
        moved = Clock::now();
      } else if (Clock::now() - moved > 20ms) {
        given_up_on = open.front();
      } else {
        std::this_thread::yield();
      }
    }
  }

  std::weak_ptr<Agreement> given_up_on;
  std::mutex mutex;
  std::map<Mpi::Handle, std::deque<std::shared_ptr<Agreement>>> by_comm;
  std::vector<std::shared_ptr<Agreement>> abandoned;
};

}  // namespace

Agreement::Agreement(const ms_mpi& mpi, int rank, ms_status status, std::string statement,
                     bool vote)
    : mpi_(mpi), statement_(std::move(statement)) {
  std::array<std::uint32_t, kWords> payload{static_cast<std::uint32_t>(rank),
                                            status | (vote ? kVote : 0)};
  std::memcpy(&payload[2], statement_.data(), std::min(statement_.size(), 4 * (kWords - 2)));
  const auto digest = static_cast<std::int64_t>(std::hash<std::string>()(statement_) % kFailedBit);
  const std::int64_t hash = digest + (status != MS_OK ? kFailedBit : 0);
  for (std::size_t index = 0; index < kWords; ++index) {
    own_[index] = hash << 32 | payload[index];
    own_[kWords + index] = ~own_[index];
  }
  request_ = mpi_.maximum(own_, greatest_.data());
}

bool Agreement::has_arrived() {
  const std::scoped_lock lock(mutex_);
  if (request_ && mpi_.test(*request_)) request_.reset();
  return !request_;
}

void Agreement::check() const {
  const std::int64_t highest = greatest_[0] >> 32;
  if (highest < kFailedBit && highest == ~greatest_[kWords] >> 32) return;
  const std::span words(greatest_);
  Side high(words.first(kWords), 0);
  Side low(words.last(kWords), ~0);
  if (high.hash >= kFailedBit)
    throw Error(high.status, "on rank ", high.rank, ": ", high.statement);
  if (high.rank < low.rank) std::swap(high, low);
  throw Error(MS_ERR_MATCH, "the ranks disagree: rank ", low.rank, " has ", low.statement,
              ", but rank ", high.rank, " has ", high.statement);
}

void Agreement::abandon() {
  auto& all = immortal<OpenAgreements>();
  const std::scoped_lock lock(all.mutex);
  auto& open = all.by_comm[mpi_.comm()];
  const auto own = std::ranges::find(open, this, &std::shared_ptr<Agreement>::get);
  if (own == open.end()) return;
  all.abandoned.push_back(*own);
  open.erase(own);
}

}  // namespace ms

extern "C" {

ms_status ms_agreement_propose(const ms_mpi* mpi, int rank, ms_status status, const char* statement,
                               int vote, ms_agreement** agreement) {
  return ms::guard([&] {
    auto& all = ms::immortal<ms::OpenAgreements>();
    const std::scoped_lock lock(all.mutex);
    auto& open = all.by_comm[mpi->comm];
    ms::OpenAgreements::sweep(open);
    all.keep_in_step(open);
    open.push_back(std::make_shared<ms::Agreement>(*mpi, rank, status, statement, vote != 0));
    *agreement = new ms_agreement{open.back()};
  });
}

ms_status ms_agreement_test(ms_agreement* agreement) {
  return ms::guard([&] { return agreement->agreement->has_arrived(); });
}

ms_status ms_agreement_verdict(const ms_agreement* agreement) {
  return ms::guard([&] { agreement->agreement->check(); });
}

int ms_agreement_has_votes(const ms_agreement* agreement) {
  return agreement->agreement->has_votes() ? 1 : 0;
}

void ms_agreement_free(ms_agreement* agreement) { delete agreement; }

ms_status ms_agreements_test_all(const ms_mpi_handle* comm) {
  return ms::guard([&] {
    auto& all = ms::immortal<ms::OpenAgreements>();
    const std::scoped_lock lock(all.mutex);
    for (auto& [handle, open] : all.by_comm) {
      if (comm == nullptr || handle == *comm) ms::OpenAgreements::sweep(open);
    }
    std::erase_if(all.by_comm, [](const auto& entry) { return entry.second.empty(); });
    return comm != nullptr ? !all.by_comm.contains(*comm) : all.by_comm.empty();
  });
}

}  // extern "C"
