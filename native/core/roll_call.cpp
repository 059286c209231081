#include "core/roll_call.hpp"

namespace ms {
namespace {

enum class Word : std::uint8_t { kCall, kAnswer };

constexpr Duration kVisitEvery = 90ms;

}  // namespace

RollCall::RollCall(const Mpi& mpi, int rank, int size)
    : rank_(rank), size_(size), mailbox_(mpi, Mpi::kRollCallTag) {
  ProgressThread::standby().add(this);
}

RollCall::~RollCall() { ProgressThread::standby().remove(this); }

void RollCall::call(int peer) {
  const std::scoped_lock lock(mutex_);
  if (!silent_.insert(peer).second) return;
  mailbox_.post(peer, Writer().put(rank_).put_enum(Word::kCall).take());
  exchange();
}

bool RollCall::is_silent(int peer) {
  const std::scoped_lock lock(mutex_);
  exchange();
  return silent_.contains(peer);
}

bool RollCall::stop() {
  const std::scoped_lock lock(mutex_);
  is_stopped_ = true;
  return mailbox_.flush();
}

Need RollCall::attend() noexcept {
  const Time now = Clock::now();
  if (now < next_visit_) return Need::kNothing;
  next_visit_ = now + kVisitEvery;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock && !is_stopped_) exchange();
  return Need::kNothing;
}

void RollCall::exchange() noexcept {
  try {
    while (const auto letter = mailbox_.receive()) {
      Reader reader(*letter);
      const int peer = reader.get<int>();
      if (peer < 0 || peer >= size_) continue;
      silent_.erase(peer);
      if (reader.get_enum(Word::kAnswer) == Word::kAnswer) continue;
      mailbox_.post(peer, Writer().put(rank_).put_enum(Word::kAnswer).take());
    }
    mailbox_.flush();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): that peer then stays silent
  }
}

}  // namespace ms
