#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

namespace ms::ofi {

// The pieces of a pipe that its queue is going to send or receive, and that are not armed yet.
class Pieces {
 public:
  using Lengths = std::vector<std::uint32_t>;

  // For each start after the first `starts`.
  void expect(std::uint64_t starts, Lengths lengths) {
    if (!plans_.empty() && plans_.back().after == starts) plans_.pop_back();
    plans_.push_back({starts, std::make_shared<const Lengths>(std::move(lengths))});
  }

  // Adds the next start's. Returns false if it has enough in hand, and must be asked again.
  bool add_start() {
    constexpr std::size_t kMostStarts = 8;
    if (due_.size() >= kMostStarts) return false;
    while (plans_.size() > 1 && plans_[1].after <= starts_) plans_.pop_front();
    ++starts_;
    if (!plans_.front().lengths->empty()) due_.push_back(plans_.front().lengths);
    return true;
  }

  [[nodiscard]] bool empty() const { return due_.empty(); }
  [[nodiscard]] std::uint32_t front() const { return (*due_.front())[index_]; }

  void pop() {
    if (++index_ < due_.front()->size()) return;
    index_ = 0;
    due_.pop_front();
  }

 private:
  struct Plan {
    std::uint64_t after;
    std::shared_ptr<const Lengths> lengths;
  };

  std::deque<Plan> plans_;
  std::uint64_t starts_ = 0;
  std::deque<std::shared_ptr<const Lengths>> due_;
  std::size_t index_ = 0;
};

}  // namespace ms::ofi
