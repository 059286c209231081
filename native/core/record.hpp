// The control messages that ranks exchange in order to match.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/wire.hpp"
#include "transport/transport.hpp"

namespace ms {

// Identifies a message as one rank sees it. Ends with the same key pair in the order of matching.
struct Key {
  int peer = 0;
  std::uint64_t sequence = 0;  // 0 for point-to-point
  int tag = 0;
  Direction direction = Direction::kSend;
  std::uint64_t space = 0;
  std::uint64_t parts = 0;  // not zero for a partitioned request (core/part_match.hpp)

  auto operator<=>(const Key&) const = default;
};

// One end of a message, ready to be paired.
struct Offer {
  struct Route {
    std::string transport;
    Bytes address;
  };

  std::uint64_t records_seen = 0;  // how many of the addressee's records the writer had read
  Mode mode = Mode::kStandard;
  std::uint64_t bytes = 0;
  std::uint64_t count = 0;
  std::uint64_t digest = 0;  // a hash of the sizes of a pipe's messages, if they are fixed
  std::uint64_t parts = 0;   // A partitioned request's first offer has these two, and no routes.
  std::uint64_t most_groups = 0;
  std::string element;
  std::vector<Route> routes;  // best first
  std::string refusals;       // why the other transports cannot carry the message
};

// The writer has closed an end after `finishes` starts. With id 0, it has left a whole collective.
struct Notice {
  std::uint64_t finishes = 0;
  std::uint64_t spoiled = 0;  // a start whose data may still arrive, but is not to be trusted
};

// The writer is closing, and will never pair with the addressee's end that has this record's id.
struct Refusal {};

// A rank has left a series of calls that all ranks make. The record's id names the series.
struct Departure {
  int rank = 0;  // the rank that left, which need not be the writer
  std::uint64_t calls = 0;
  std::string why;
};

// The writer's flag has ended a loop that started this end, and says how far that had come.
struct Stop {
  std::uint64_t number = 0;  // among the request's loops
  std::uint64_t before = 0;  // the request's starts before the loop
  std::uint64_t starts = 0;  // and in it
  std::uint64_t replays = 0;
};

struct Record {
  Key key;               // as the addressee sees it, so `peer` is the writer
  std::uint64_t id = 0;  // identifies the writer's end
  using Body = std::variant<Offer, Notice, Refusal, Departure, Stop>;
  Body body;
};

Bytes encode(const Record& record);

// Throws if the bytes are not a record.
Record decode(std::string_view bytes);

}  // namespace ms
