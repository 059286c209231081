// Implements MPISTREAM_CHECK by adding lanes to a request. They copy the send buffer at the start
// and compare it at the wait. They also check that a ready send's next message has not yet arrived.
#pragma once

#include <memory>
#include <span>

#include "base/pages.hpp"
#include "core/bound_schedule.hpp"
#include "core/link.hpp"
#include "stream/program.hpp"

namespace ms {

class Audit {
 public:
  Audit(const ms_request_spec& spec, const BoundSchedule& bound);

  void enlist_in(Program& program, std::span<const std::unique_ptr<Link>> links);
  void surround(Rounds& rounds) const;

  // Throws if a lane has raised an alarm.
  void verify(const std::string& name) const;

 private:
  struct Alarms {
    std::uint64_t changed;
    std::uint64_t early;
  };

  Payload sent_;
  std::shared_ptr<std::byte> copies_;
  FlagPage<Alarms> alarms_;
  std::vector<Lane> tripwires_;
};

}  // namespace ms
