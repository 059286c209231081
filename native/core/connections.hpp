#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/audit.hpp"
#include "core/bound_schedule.hpp"
#include "core/comm.hpp"
#include "core/ports.hpp"
#include "stream/program.hpp"
#include "transport/library.hpp"

namespace ms {

// A request's channels, and the memory that they name. It outlives the request for as long as a
// device may have that memory mapped.
class Connections {
 public:
  // Makes a link for each message and each pipe of the schedule, which it leaves ready to lower.
  Connections(Comm& comm, const ms_request_spec& spec, BoundSchedule& bound,
              std::shared_ptr<void> lease);
  Connections(const Connections&) = delete;
  Connections& operator=(const Connections&) = delete;
  ~Connections();

  [[nodiscard]] Comm& comm() const { return comm_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Key& family() const { return family_; }
  // By channel number.
  [[nodiscard]] std::span<const std::unique_ptr<Link>> links() const { return links_; }
  [[nodiscard]] std::span<const int> watchers() const { return watchers_; }
  [[nodiscard]] LibraryCall* library() const { return library_.get(); }
  [[nodiscard]] const Audit* audit() const { return audit_.get(); }
  [[nodiscard]] bool sends() const;
  // Null until it is enlisted.
  [[nodiscard]] RequestStats* stats() const { return stats_.get(); }

  void offer();

  // These once every link is connected.
  void enlist_in(Program& program);
  Rounds lower(BoundSchedule bound);
  // For a request with no memory, which was matched for the host.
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
  std::unique_ptr<RequestStats> stats_;
};

}  // namespace ms
