#include "runtime/matching.hpp"

#include <thread>
#include <tuple>

#include "runtime/guard.hpp"

namespace ms {

void MatchState::set_agreement(std::shared_ptr<Agreement> agreement, std::uint64_t series,
                               std::uint64_t call) {
  const std::scoped_lock lock(mutex_);
  std::tie(agreement_, series_, call_) = std::tuple(std::move(agreement), series, call);
}

void MatchState::refuse(const Error& error) {
  const std::scoped_lock lock(mutex_);
  refusal_ = error;
}

void MatchState::forget_request() {
  const std::scoped_lock lock(mutex_);
  request_ = nullptr;
}

void MatchState::poll() {
  const std::scoped_lock lock(mutex_);
  if (request_ != nullptr) comm_->matcher().poll();
}

bool MatchState::test_agreement(std::string& missing) {
  const std::scoped_lock lock(mutex_);
  return has_agreed(missing);
}

bool MatchState::test(std::string& missing) {
  const std::scoped_lock lock(mutex_);
  if (request_ == nullptr) throw Error(MS_ERR_USAGE, "the request has been freed");
  if (request_->executable() != nullptr) return true;
  if (refusal_) throw Error(*refusal_);
  try {
    if (!has_agreed(missing)) return false;
    // A rank may give up a collective that has its own series even after agreeing to it.
    if (series_ >= MS_FIRST_FREE_SERIES) comm_->check_leavers(series_, call_);
    if (library_comm_ == nullptr || *library_comm_ != 0) return request_->test_match(missing);
    comm_->neighbours().check_all();
    request_->check_peers();
  } catch (const Error& error) {
    // The binding asks again for the outcome, and the matcher hides it while it has records to
    // send.
    refusal_ = error;
    throw;
  }
  missing = request_->name() + ": some rank has not matched it";
  return false;
}

bool MatchState::has_agreed(std::string& missing) {
  if (!agreement_) return true;
  if (!agreement_->has_arrived()) {
    check_peers(*agreement_);
    missing = request_->name() + ": some rank has not yet made this collective's request";
    return false;
  }
  try {
    agreement_->check();
  } catch (const Error& error) {
    throw Error(MS_ERR_MATCH, request_->name(), ": ", error.what());
  }
  agreement_.reset();
  return true;
}

void MatchState::check_peers(Agreement& agreement) {
  bool has_heard_of_it = true;
  try {
    comm_->check_leavers(series_, call_);
    has_heard_of_it = false;
    request_->check_peers();
  } catch (const Error& error) {
    // A rank that leaves cannot announce a series that belongs to a collective it never made. It
    // only refuses its peers in the schedule, so those peers must tell the other ranks.
    if (series_ != MS_SERIES_CALLS) {
      agreement.abandon();
      if (!has_heard_of_it)
        comm_->matcher().depart(series_, 0, text("has given it up: ", error.what()));
    }
    const std::string subject = has_heard_of_it ? agreement.statement() + ": " : "";
    throw Error(refusal_.emplace(error.status(), subject, error.what()));
  }
}

}  // namespace ms

struct ms_match {
 public:
  void add(const ms_request& request) {
    if (pollers_.insert_or_assign(request.match->comm(), request.match).second)
      request.match->poll();
    request.request->offer();
    pending_.push_back({added_++, request.match});
  }

  bool test() {
    for (const auto& [comm, state] : pollers_) state->poll();
    if (ms::Clock::now() < next_test_) return false;
    std::erase_if(pending_, [this](Pending& one) { return settles(one); });
    pollers_.clear();
    for (const Pending& one : pending_) pollers_.try_emplace(one.state->comm(), one.state);

    // MPI moves only a few offers at each poll, so a large match polls more often than it tests.
    constexpr std::size_t kMany = 256;
    const ms::Time now = ms::Clock::now();
    if (pending_.size() > kMany) next_test_ = now + std::chrono::microseconds(2 * pending_.size());
    return pending_.empty() || (has_failure_ && grace_.has_expired(now));
  }

  [[nodiscard]] std::string describe() const {
    constexpr std::size_t kMostNamed = 4;
    std::string missing;
    for (std::size_t index = 0; index < std::min(pending_.size(), kMostNamed); ++index) {
      missing += (index > 0 ? "; " : "") + pending_[index].missing;
    }
    if (pending_.size() <= kMostNamed) return missing;
    return ms::text(missing, "; and ", pending_.size() - kMostNamed, " more requests");
  }

  std::vector<std::size_t> settled;

 private:
  struct Pending {
    std::size_t number;
    std::shared_ptr<ms::MatchState> state;
    std::string missing;
  };

  bool settles(Pending& one) {
    const ms_status status = ms::guard([&] { return one.state->test(one.missing); });
    has_failure_ |= status > MS_PENDING;
    if (status != MS_PENDING) settled.push_back(one.number);
    return status != MS_PENDING;
  }

  std::size_t added_ = 0;
  std::vector<Pending> pending_;
  std::map<const ms::Comm*, std::shared_ptr<ms::MatchState>> pollers_;  // one for each communicator
  ms::Time next_test_{};
  bool has_failure_ = false;
  // After one request has failed, the others get this long to match and stay usable.
  ms::Stopwatch grace_{std::chrono::seconds(1)};
};

extern "C" {

void ms_request_set_agreement(ms_request* request, const ms_agreement* agreement, uint64_t series,
                              uint64_t call) {
  request->match->set_agreement(agreement->agreement, series, call);
}

ms_status ms_request_test_agreement(ms_request* request) {
  return ms::guard([&] { return request->match->test_agreement(ms::last_text); });
}

void ms_request_refuse(ms_request* request, ms_status status, const char* why) {
  ms::guard([&] { request->match->refuse(ms::Error(status, why)); });
}

ms_status ms_request_test_match(ms_request* request) {
  return ms::outside_kernels([&] { return request->match->test(ms::last_text); });
}

ms_status ms_match_create(ms_match** match) {
  return ms::outside_kernels([&] { *match = new ms_match; });
}

ms_status ms_match_add(ms_match* match, ms_request* request) {
  return ms::guard([&] { match->add(*request); });
}

ms_status ms_match_test(ms_match* match, double seconds, const size_t** settled, size_t* count) {
  const ms_status status = ms::outside_kernels([&] {
    const ms::Time deadline = ms::Clock::now() + ms::from_seconds(seconds);
    while (!match->test()) {
      if (ms::Clock::now() >= deadline) return false;
      std::this_thread::yield();
    }
    return true;
  });
  *settled = match->settled.data();
  *count = match->settled.size();
  return status;
}

const char* ms_match_describe(const ms_match* match) { return ms::keep(match->describe()); }

void ms_match_free(ms_match* match) { delete match; }

}  // extern "C"
