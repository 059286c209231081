// A rank's file: Chrome's trace JSON, with the totals on its first line and then an event a line.
// mpistream/_tools/report/reading.py reads it.
#pragma once

#include <ostream>
#include <string>

#include "trace/alignment.hpp"
#include "trace/recorder.hpp"

namespace ms::trace {

struct Heading {
  int rank = 0;
  int ranks = 0;
  std::string host;
  Anchor anchor;
  Time origin{};  // of the events' times
  bool has_ended = false;
  std::string failure;  // the first
};

void write_json(std::ostream& out, const Heading& heading, const History& history);

}  // namespace ms::trace
