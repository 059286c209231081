// Estimates the rate and the round trip of a rank's path into the network, from returning credits.
#pragma once

#include "base/clock.hpp"
#include "transport/proxy/recent.hpp"

namespace ms::proxy {

class Path {
 public:
  static constexpr std::size_t kSmallestSegment = std::size_t{8} << 10;

  struct Sample {
    std::size_t bytes;
    Time now;
    Duration busy;        // since the previous credit, or since the traffic resumed
    Duration round_trip;  // from the segment to its credit
    Duration unpolled;    // the part of the round trip for which either end was not polling
  };

  void learn(const Sample& sample) {
    shortest_trip_ = std::min(shortest_trip_, sample.round_trip);
    unpolled_ += (std::min(sample.unpolled, kLongestAbsence) - unpolled_) / 16;
    bytes_ += sample.bytes;
    busy_ += sample.busy;
    if (++credits_ < 32 && busy_ < 20ms) return;
    // The upper quartile is the path's full rate, provided that other jobs leave it free at times.
    const auto rates = rates_.add(static_cast<double>(bytes_) / to_seconds(busy_ + 1ns));
    rate_ = rates[3 * rates.size() / 4];
    measured_ = sample.now;
    bytes_ = credits_ = 0;
    busy_ = {};
  }

  [[nodiscard]] bool is_known(Time now) const { return now - measured_ < 250ms; }

  // Returns a segment size that hides the cost of a message, which scales with the round trip.
  [[nodiscard]] std::size_t segment() const {
    const Duration slice = std::clamp<Duration>(8 * shortest_trip_, 40us, 320us);
    return std::max(bytes_in(slice), kSmallestSegment);
  }

  // Returns the bytes that are in flight at full rate without waiting in any queue.
  [[nodiscard]] std::size_t capacity() const { return bytes_in(shortest_trip_ + unpolled_); }

 private:
  static constexpr Duration kLongestAbsence = 10ms;

  [[nodiscard]] std::size_t bytes_in(Duration span) const {
    return static_cast<std::size_t>(rate_ * to_seconds(span));
  }

  double rate_ = 0;  // in bytes a second
  Time measured_{};
  Duration shortest_trip_ = 1s;
  Duration unpolled_{};

  Recent<double, 32> rates_;
  std::size_t bytes_ = 0;
  std::size_t credits_ = 0;
  Duration busy_{};
};

}  // namespace ms::proxy
