// Holds the runtime's one communicator, on a private duplicate of MPI_COMM_WORLD. MPI_Init does the
// collective part of its set-up. The transports open at the first match, so a program that matches
// nothing starts no thread and no network.
#pragma once

#include <memory>

#include "errors.hpp"

namespace ms::c {

// Both give MPISTREAM_TIMEOUT. The second is for waits that must go ahead even if it is invalid.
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

// Has MPI_Finalize call `callback` while MPI still works. It calls the newest callback first.
void call_at_finalize(MPI_Comm_delete_attr_function* callback);

using Agreement = std::unique_ptr<ms_agreement, decltype(&ms_agreement_free)>;

// Returns the table through which the core calls MPI on `comm`.
ms_mpi mpi_table(MPI_Comm comm);

// This is collective. With `has_failed`, the statement says what stopped this rank.
Agreement propose(MPI_Comm comm, const std::string& statement, bool has_failed);

// Waits for the agreements on a communicator before it is freed. MPI_COMM_NULL stands for all.
void finish_agreements(MPI_Comm comm, double timeout);

namespace world {

// These two are collective.
void open();
void close();

// Tells the ranks that are waiting for a match with this rank that it is ending.
void leave();

// Throws if MPI was started without us.
void check_open();
// Opens the transports at the first call. Also throws if the settings are bad.
ms_comm* connected();

bool shares_node(int rank);

// Reads the control messages that have arrived, which also lets MPI make progress.
void poll();

}  // namespace world
}  // namespace ms::c
