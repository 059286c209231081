// The runtime's one communicator, on a private duplicate of MPI_COMM_WORLD. MPI_Init does what
// takes every rank. The transports wait for the first match, so a program that makes none pays for
// no thread and no network.
#pragma once

#include <memory>

#include "errors.hpp"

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

// Has MPI_Finalize call `callback` while MPI still works. It calls the newest callback first.
void call_at_finalize(MPI_Comm_delete_attr_function* callback);

using Agreement = std::unique_ptr<ms_agreement, decltype(&ms_agreement_free)>;

// Returns the table through which the core calls MPI on `comm`.
ms_mpi mpi_table(MPI_Comm comm);

// Collective. With `has_failed`, the statement says what stopped this rank.
Agreement propose(MPI_Comm comm, const std::string& statement, bool has_failed);

// Waits for the agreements on a communicator that is about to go, or for all on MPI_COMM_NULL.
void finish_agreements(MPI_Comm comm, double timeout);

namespace world {

// These two are collective.
void open();
void close();

// Tells the ranks that wait for a match with this one that it is ending.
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
