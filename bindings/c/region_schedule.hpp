// Writes a schedule whose steps send, receive and copy layouts.
#pragma once

#include <deque>

#include "layout.hpp"

namespace ms::c {

class RegionSchedule : NonCopyable {
 public:
  // `step` gives the kind, peer, tag and flags. The layout must outlive this object.
  void add_message(ms_step step, const Layout& layout);

  // Returns false, and adds nothing, if the layouts differ in more than one pass can bridge.
  // Only their rows need to outlive this object.
  bool add_copy(const Layout& to, const Layout& from);

  void end_round() { ++round_; }

  // The result points into this object.
  [[nodiscard]] ms_schedule schedule() const;

 private:
  std::int64_t add_region(const Piece& piece, std::int64_t itemsize, const char* element);
  void add_copy(const Piece& to, const Piece& from);

  std::vector<ms_step> steps_;
  std::vector<ms_region> regions_;
  std::deque<std::vector<std::int64_t>> numbers_;  // each region's shape, then its strides
  std::uint32_t round_ = 0;
};

}  // namespace ms::c
