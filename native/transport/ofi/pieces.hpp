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

  // From now on, each start stays open after its expected pieces, until add() ends it.
  void leave_starts_open() { are_starts_open_ = true; }

  // The stream may reach a start before the queue's arming has, so these pieces may have to wait.
  void add(List pieces, bool ends_start) {
    added_.push_back({std::make_shared<const List>(std::move(pieces)), ends_start});
    queue_in_order();
  }

  [[nodiscard]] bool has_open_start() const { return opened_ > ended_; }

  // Queues the next start's pieces. Returns false, to be called again, if too many are queued.
  bool add_start() {
    constexpr std::size_t kMostStarts = 8;
    if (due_.size() >= kMostStarts) return false;
    if (are_starts_open_) {
      if (starts_ - ended_ >= kMostStarts) return false;
      ++starts_;
      queue_in_order();
      return true;
    }
    while (plans_.size() > 1 && plans_[1].after <= starts_) plans_.pop_front();
    ++starts_;
    queue(plans_.front().pieces);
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

  struct Addition {
    std::shared_ptr<const List> pieces;
    bool ends_start;
  };

  void queue(const std::shared_ptr<const List>& pieces) {
    if (!pieces->empty()) due_.push_back(pieces);
  }

  // A start's expected pieces follow all those of the start before it.
  void queue_in_order() {
    for (;; added_.pop_front()) {
      if (!has_open_start() && opened_ < starts_) {
        ++opened_;
        queue(plans_.front().pieces);
      }
      if (!has_open_start() || added_.empty()) return;
      queue(added_.front().pieces);
      ended_ += added_.front().ends_start ? 1 : 0;
    }
  }

  std::deque<Plan> plans_;
  std::uint64_t starts_ = 0;
  std::deque<std::shared_ptr<const List>> due_;
  std::size_t index_ = 0;

  bool are_starts_open_ = false;
  std::uint64_t opened_ = 0, ended_ = 0;
  std::deque<Addition> added_;
};

}  // namespace ms::ofi
