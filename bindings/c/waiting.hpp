#pragma once

#include "errors.hpp"
#include "mpistream_runtime.h"

namespace ms::c {

// Both give MPISTREAM_TIMEOUT. The second is for waits that must go ahead even if that is bad.
inline double timeout() {
  double seconds = 0;
  check(ms_timeout(&seconds));
  return seconds;
}

inline double timeout_or_default() {
  double seconds = 0;
  ms_timeout(&seconds);
  return seconds;
}

// Calls `is_done` until it is true, or `timeout` seconds have passed.
template <class Condition>
bool poll_until(double timeout, Condition is_done) {
  for (ms_wait wait{.timeout = timeout, .yield_seconds = 0.005}; !is_done();) {
    if (ms_wait_pause(&wait) == 0) return false;
  }
  return true;
}

}  // namespace ms::c
