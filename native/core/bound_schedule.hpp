// A schedule, checked and bound to memory, but not yet to channels.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/payload.hpp"
#include "core/record.hpp"

namespace ms {

class Link;

struct Transfer {
  Key key;  // a pipe's has a negative tag
  ms_mode mode = MS_MODE_STANDARD;
  std::string element;
  Payload payload;
  Link* link = nullptr;  // its own, once it has one

  [[nodiscard]] bool is_piped() const { return key.tag < 0; }
};

struct BoundSchedule {
  struct Library {
    ms_library_call call;
    Payload source;
    Payload target;
  };

  // Its steps run in the order that serves the peers soonest: sends, local work, receives.
  struct Round {
    std::vector<Transfer> sends;
    Copy local;
    std::vector<Transfer> receives;
    std::optional<Library> library;
  };

  // Every message's key has the sequence and the space of `family`.
  BoundSchedule(int ranks, Key family) : ranks_(ranks), family_(family) {}

  [[nodiscard]] const Key& family() const { return family_; }

  void add(std::span<const ms_step> steps);
  // A message on a striped pipe becomes one for each of its channels. Where the steps only declare
  // the pipes, both get the whole.
  void add(const ms_flat& flat, bool only_declares);

  std::vector<Round> rounds;

 private:
  void add(const ms_flat& flat, std::span<const ms_flat_step> message, bool only_declares);
  void add(Transfer transfer);
  // Returns those that are left.
  std::span<const ms_coding> add_before(std::uint32_t round, std::span<const ms_coding> codings);
  [[nodiscard]] Key key(int peer, int tag, Direction direction) const {
    return {peer, family_.sequence, tag, direction, family_.space};
  }

  int ranks_;
  Key family_;
};

}  // namespace ms
