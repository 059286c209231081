// This process's share of a NIC's slots for deferred work. The NIC does not enforce it, and may
// deadlock on an overrun. Each port reserves enough for one transfer, so no queue can starve
// another, and borrows from the rest to arm further ahead. Any thread may call a Budget.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <mutex>

#include "base/error.hpp"
#include "transport/ofi/provider.hpp"

namespace ms::ofi {

class Budget {
 public:
  // `most` is the number of slots that one process can hold, however many the NIC has.
  Budget(const Provider& provider, std::size_t nic_slots, std::size_t most, int ranks_on_nic)
      : provider_(provider),
        nic_slots_(nic_slots),
        most_(most),
        ranks_on_nic_(std::max(1, ranks_on_nic)) {}

  [[nodiscard]] int ranks_on_nic() const { return ranks_on_nic_; }
  [[nodiscard]] std::size_t slots() const { return std::min(nic_slots_ / ranks_on_nic_, most_); }
  [[nodiscard]] std::size_t unreserved() const {
    const std::scoped_lock lock(mutex_);
    return slots() - reserved_;
  }

  // The number of ranks can only fall, so the share never shrinks below what is reserved.
  void recount(int ranks_on_nic) {
    ranks_on_nic_ = std::clamp<int>(ranks_on_nic, 1, ranks_on_nic_);
  }

  void reserve(std::size_t count) {
    const std::scoped_lock lock(mutex_);
    if (reserved_ + borrowed_ + count > slots()) {
      throw Error(MS_ERR_TRANSPORT, "too few trigger slots: it needs ", count, " more, and ",
                  reserved_ + borrowed_, " of this rank's ", slots(), " are taken (",
                  ranks_on_nic(), " ranks share the NIC); ", provider_.if_scarce);
    }
    reserved_ += count;
  }
  void unreserve(std::size_t count) {
    const std::scoped_lock lock(mutex_);
    reserved_ -= count;
  }

  // Lends at most half of the unreserved slots, to leave the rest for later matches.
  bool borrow(std::size_t count) {
    const std::scoped_lock lock(mutex_);
    if (2 * (borrowed_ + count) > slots() - reserved_) return false;
    borrowed_ += count;
    return true;
  }
  void repay(std::size_t count) {
    const std::scoped_lock lock(mutex_);
    borrowed_ -= count;
  }
  [[nodiscard]] bool has_loans() const {
    const std::scoped_lock lock(mutex_);
    return borrowed_ > 0;
  }

 private:
  const Provider& provider_;
  std::size_t nic_slots_;
  std::size_t most_;
  std::atomic<int> ranks_on_nic_;
  mutable std::mutex mutex_;  // each traffic class has an engine, and they share the budget
  std::size_t reserved_ = 0;
  std::size_t borrowed_ = 0;
};

}  // namespace ms::ofi
