// Writes a rank's trace as Chrome's trace JSON, with the totals on the first line and then one
// event on each line. mpistream/_tools/report/reading.py reads it.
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
  Time origin{};  // Events' times are relative to this.
  bool has_ended = false;
  std::string failure;  // the rank's first failure
};

void write_json(std::ostream& out, const Heading& heading, const History& history);

}  // namespace ms::trace
