// Matches a partitioned request, in two exchanges. The first offers pair the two ends, and tell the
// sender's parts and how many channels each end can spare. Both ends then cut the message into the
// same groups, which pair as any messages do.
#pragma once

#include "core/connections.hpp"
#include "stream/partitions.hpp"

namespace ms {

class PartMatch : NonCopyable {
 public:
  // Takes the request's one message out of `bound`. With MPI_PROC_NULL for a peer, there is none.
  PartMatch(Comm& comm, const ms_request_spec& spec, BoundSchedule& bound);

  [[nodiscard]] const Partitions::Layout& layout() const { return layout_; }
  // Returns the first offer's link for as long as that is awaited.
  [[nodiscard]] std::span<const std::unique_ptr<Link>> awaited() const {
    return {&first_, first_ && !has_groups_ ? 1U : 0U};
  }

  void offer();
  // Returns whether the groups' links have been added to `connections`, and offered.
  bool test(Connections& connections, std::string& missing);
  // Throws if the peer has left between the two exchanges.
  void check_peer() const;
  void hang_up() noexcept;

 private:
  Comm& comm_;
  Place place_;
  bool is_read_only_;
  Partitions::Layout layout_;
  std::unique_ptr<Link> first_;
  std::shared_ptr<void> allotment_;
  bool has_groups_ = false;
};

}  // namespace ms
