#include "transport/ofi/counters.hpp"

#include <thread>

#include "base/pages.hpp"

namespace ms::ofi {

Signal doorbell_of(const Provider& provider, const Counter& counter, Lane& lane) {
  std::uint64_t* doorbell = provider.doorbell(counter.get());
  std::byte* page = reinterpret_cast<std::byte*>(doorbell) -
                    reinterpret_cast<std::uintptr_t>(doorbell) % page_size();
  lane.host_memory.push_back({{page, page_size()}, true});
  return {.flag = doorbell, .is_doorbell = true};
}

Counter CounterPool::take() {
  if (zeroed_.empty()) zero_used();
  if (zeroed_.empty()) zeroed_.push_back(open());
  fid_cntr* counter = zeroed_.back().release();
  zeroed_.pop_back();
  taken_.insert(counter);
  return {counter, [this](fid_cntr* dropped) {
            taken_.erase(dropped);
            Owned<fid_cntr> owned(dropped);
            if (!endpoint_.provider().is_software) used_.push_back(std::move(owned));
          }};
}

Owned<fid_cntr> CounterPool::open() {
  // The job's reservation of counters cannot be read, so the NIC may refuse one within our share.
  const Provider& provider = endpoint_.provider();
  const int ranks = budget_.ranks_on_nic();
  if (taken_.size() + used_.size() < provider.counters_per_nic / ranks) {
    if (auto counter = endpoint_.open_counter()) return counter;
  }
  throw Error(MS_ERR_TRANSPORT, "too few counters: this rank has ", taken_.size(),
              " and can get no more (", ranks, " ranks share the NIC); ", provider.if_scarce);
}

// fi_cntr_set is asynchronous, so newly armed work could fire on the old count. A read confirms the
// reset, but older libfabric answers with an earlier read's value, which may be zero too. So each
// counter is first set to a value that no earlier read has seen.
void CounterPool::zero_used() {
  // A read waits for ever if it finds the provider's command queue full, which may hold only 64.
  constexpr std::size_t kAtOnce = 8;
  Counters batch;
  for (; !used_.empty() && batch.size() < kAtOnce; used_.pop_back()) {
    fi_cntr_seterr(used_.back().get(), 0);
    batch.push_back(std::move(used_.back()));
  }
  if (set_all(batch, endpoint_.provider().counter_limit) && set_all(batch, 0)) {
    zeroed_ = std::move(batch);
  }
}

bool CounterPool::set_all(const Counters& counters, std::uint64_t value) {
  Stopwatch watch(2s);
  const auto for_all = [&](auto is_done) {
    for (const auto& counter : counters) {
      while (!is_done(counter.get())) {
        if (watch.has_expired(Clock::now())) return false;
        std::this_thread::yield();
      }
    }
    return true;
  };
  const auto shows_value = [&](fid_cntr* counter) {
    return fi_cntr_read(counter) == value && fi_cntr_readerr(counter) == 0;
  };
  if (!for_all([&](fid_cntr* counter) { return fi_cntr_set(counter, value) == 0; })) return false;
  for (const auto& counter : counters) fi_cntr_read(counter.get());  // Start all the reads at once.
  return for_all(shows_value);
}

void CounterPool::nudge() {
  constexpr unsigned kPollsPerNudge = 64;
  if (!endpoint_.provider().is_software || ++polls_ % kPollsPerNudge != 0) return;
  for (fid_cntr* counter : taken_) fi_cntr_add(counter, 0);
}

}  // namespace ms::ofi
