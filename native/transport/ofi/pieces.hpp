// Lists the pieces that a queue will put through a port, and that are not armed yet.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "transport/arming.hpp"

namespace ms::ofi {

class Pieces {
 public:
  using List = std::vector<Piece>;

  // Sets the pieces of every start after the first `starts`.
  void expect(std::uint64_t starts, List pieces) {
    if (!plans_.empty() && plans_.back().after == starts) plans_.pop_back();
    plans_.push_back({starts, std::make_shared<const List>(std::move(pieces))});
  }

  // Queues the next start's pieces. Returns false, to be called again, if too many are queued.
  bool add_start() {
    constexpr std::size_t kMostStarts = 8;
    if (due_.size() >= kMostStarts) return false;
    while (plans_.size() > 1 && plans_[1].after <= starts_) plans_.pop_front();
    ++starts_;
    if (!plans_.front().pieces->empty()) due_.push_back(plans_.front().pieces);
    return true;
  }

  [[nodiscard]] bool empty() const { return due_.empty(); }
  [[nodiscard]] Piece front() const { return (*due_.front())[index_]; }

  void pop() {
    if (++index_ < due_.front()->size()) return;
    index_ = 0;
    due_.pop_front();
  }

 private:
  struct Plan {
    std::uint64_t after;
    std::shared_ptr<const List> pieces;
  };

  std::deque<Plan> plans_;
  std::uint64_t starts_ = 0;
  std::deque<std::shared_ptr<const List>> due_;
  std::size_t index_ = 0;
};

}  // namespace ms::ofi
