#pragma once

#include <cstddef>
#include <mutex>

#include "base/error.hpp"
#include "transport/ofi/provider.hpp"

namespace ms::ofi {

// This process's share of a NIC's trigger slots. The card does not police them, and an overrun may
// deadlock it. Each channel reserves enough for one start, so no queue can starve another; starts
// that are armed further ahead borrow from the rest.
class Budget {
 public:
  Budget(const Provider& provider, std::size_t slots, int ranks_on_nic)
      : provider_(provider), slots_(slots), ranks_on_nic_(ranks_on_nic) {}

  [[nodiscard]] std::size_t slots() const { return slots_; }

  void reserve(std::size_t count) {
    const std::scoped_lock lock(mutex_);
    if (reserved_ + borrowed_ + count > slots_) {
      throw Error(MS_ERR_TRANSPORT, "too few trigger slots: it needs ", count, " more, and ",
                  reserved_ + borrowed_, " of this rank's ", slots_, " are taken (", ranks_on_nic_,
                  " ranks share the NIC); ", provider_.if_scarce);
    }
    reserved_ += count;
  }
  void unreserve(std::size_t count) {
    const std::scoped_lock lock(mutex_);
    reserved_ -= count;
  }

  // Leaves half of what is unreserved for matches that are still to come.
  bool borrow(std::size_t count) {
    const std::scoped_lock lock(mutex_);
    if (2 * (borrowed_ + count) > slots_ - reserved_) return false;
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
  std::size_t slots_;
  int ranks_on_nic_;
  mutable std::mutex mutex_;  // each traffic class has an engine, and they share the budget
  std::size_t reserved_ = 0;
  std::size_t borrowed_ = 0;
};

}  // namespace ms::ofi
