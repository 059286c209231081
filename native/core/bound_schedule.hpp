// A schedule, checked and bound to memory, but not yet to channels.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/payload.hpp"
#include "core/alarm.hpp"
#include "core/record.hpp"

namespace ms {

class Link;
class StreamCounts;

struct Transfer {
  Key key;  // A pipe's key has a negative tag.
  Mode mode = Mode::kStandard;
  std::string element;
  Payload payload;
  Link* link = nullptr;  // set by Connections

  [[nodiscard]] bool is_piped() const { return key.tag < 0; }
};

struct BoundSchedule {
  struct Library {
    ms_library_call call;
    Payload source;
    Payload target;
  };

  // A round's steps run in the order that serves the peers soonest: sends, local work, receives.
  struct Round {
    std::vector<Transfer> sends;
    Copy local;
    Gate after_local;  // the alarm's, if the local work may raise it
    std::vector<Transfer> receives;
    std::optional<Library> library;
  };

  // Every message's key has the sequence and the space of `family`.
  BoundSchedule(int ranks, Key family) : ranks_(ranks), family_(family) {}

  [[nodiscard]] const Key& family() const { return family_; }

  // Adds some of the schedule's rounds. A message on a striped pipe becomes one for each of the
  // pipe's two channels. If the steps only declare pipes, then both channels get the whole message.
  void add(const ms_schedule& schedule, std::span<const ms_step> steps, bool only_declares = false);

  std::vector<Round> rounds;
  std::shared_ptr<Alarm> alarm;  // null if no step can raise one
  std::shared_ptr<StreamCounts> counts;

 private:
  void add(Transfer transfer);
  void add_piped(Transfer transfer, bool is_striped, bool only_declares);
  // Adds the codings of earlier rounds, and returns the rest.
  std::span<const ms_coding> add_before(std::uint32_t round, std::span<const ms_coding> codings);

  int ranks_;
  Key family_;
};

}  // namespace ms
