// Owns a request's channels and the memory that they refer to, and turns its schedule into lanes.
// It outlives the request for as long as a device may have that memory mapped.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/audit.hpp"
#include "core/bound_schedule.hpp"
#include "core/comm.hpp"
#include "core/ports.hpp"
#include "stream/partitions.hpp"
#include "transport/library.hpp"

namespace ms {

class Connections : NonCopyable {
 public:
  // Makes a link for each message and each pipe in `bound`, and prepares `bound` for lower().
  Connections(Comm& comm, const ms_request_spec& spec, BoundSchedule& bound,
              std::shared_ptr<void> lease);
  ~Connections();

  [[nodiscard]] Comm& comm() const { return comm_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Key& family() const { return family_; }
  // The index of a link is its channel number.
  [[nodiscard]] std::span<const std::unique_ptr<Link>> links() const { return links_; }
  [[nodiscard]] std::span<const int> watchers() const { return watchers_; }
  [[nodiscard]] LibraryCall* library() const { return library_.get(); }
  [[nodiscard]] const Audit* audit() const { return audit_.get(); }
  // Returns null unless the request is partitioned and matched.
  [[nodiscard]] Partitions* partitions() const { return partitions_.get(); }
  [[nodiscard]] bool has_alarm() const { return alarm_ && alarm_->is_raised(); }
  [[nodiscard]] bool sends() const;
  // Returns null before enlist_in().
  [[nodiscard]] RequestStats* stats() const { return stats_.get(); }

  // Adds a link for some of a partitioned request's parts.
  void add_group(const Key& key, Payload payload, bool is_read_only, std::string what);

  void offer();

  // Call the next five only after every link has connected.
  void enlist_in(Program& program);
  Rounds lower(BoundSchedule bound);
  Rounds lower(const Partitions::Layout& layout, Program& program);
  // Moves a request that has no buffers, and so was matched for the host, to another place.
  void move_to(Place place, Program& program, Rounds& rounds);
  [[nodiscard]] const Ports& ports() const { return ports_; }
  [[nodiscard]] std::string routes() const;

  void hang_up(std::uint64_t finishes) noexcept;

 private:
  struct Turn {
    bool is_first;
    bool is_last;
  };

  void let_pipes_share();
  void open_stats();
  void add_link(Transfer& transfer, const ms_request_spec& spec, Turn turn);
  [[nodiscard]] Message message_with(Direction direction, Payload payload) const;

  Comm& comm_;
  std::string name_;
  Key family_;
  Place place_;
  std::shared_ptr<void> lease_;
  std::vector<int> watchers_;
  std::vector<std::unique_ptr<Link>> links_;
  std::map<Key, Link*> pipes_;
  Ports ports_;
  std::shared_ptr<LibraryCall> library_;
  std::vector<Lane> library_lanes_;
  std::vector<RequestStats::Channel> library_channels_;
  std::unique_ptr<Audit> audit_;
  std::shared_ptr<Alarm> alarm_;
  std::unique_ptr<Partitions> partitions_;
  std::unique_ptr<RequestStats> stats_;
};

}  // namespace ms
