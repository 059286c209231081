#include "core/liveness_probe.hpp"

namespace ms {
namespace {

enum class Word : std::uint8_t { kCall, kAnswer };

constexpr Duration kVisitEvery = 90ms;

}  // namespace

LivenessProbe::LivenessProbe(const Mpi& mpi, int rank, int size)
    : rank_(rank), size_(size), mailbox_(mpi, Mpi::kLivenessTag) {
  ProgressThread::shared().add(this);
}

LivenessProbe::~LivenessProbe() { ProgressThread::shared().remove(this); }

void LivenessProbe::call(int peer) {
  const std::scoped_lock lock(mutex_);
  if (!silent_.insert(peer).second) return;
  mailbox_.post(peer, Writer().put(rank_).put_enum(Word::kCall).take());
  exchange();
}

bool LivenessProbe::is_silent(int peer) {
  const std::scoped_lock lock(mutex_);
  exchange();
  return silent_.contains(peer);
}

bool LivenessProbe::stop() {
  const std::scoped_lock lock(mutex_);
  is_stopped_ = true;
  return mailbox_.flush();
}

Need LivenessProbe::attend() noexcept {
  const Time now = Clock::now();
  if (now < next_visit_) return Need::kNothing;
  next_visit_ = now + kVisitEvery;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock && !is_stopped_) exchange();
  return Need::kNothing;
}

void LivenessProbe::exchange() noexcept {
  try {
    while (const auto message = mailbox_.receive()) {
      Reader reader(*message);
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
