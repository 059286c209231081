// The C API for forks, endings and suspension.
#include "base/clock.hpp"
#include "base/rank_process.hpp"
#include "base/shared_heap.hpp"
#include "core/comm.hpp"
#include "runtime/guard.hpp"
#include "mpistream_process.h"

extern "C" {

double ms_time_awake(double gap, double timeout) {
  return ms::to_seconds(
      ms::Stopwatch::time_awake(ms::from_seconds(gap), ms::from_seconds(timeout)));
}

void ms_rank_begin(int rank, int size) { ms::rank_process::begin(rank, size); }

void ms_rank_end(void) { ms::rank_process::end(); }

ms_status ms_rank_check(void) { return ms::guard(ms::rank_process::refuse_in_child); }

ms_status ms_exit_after(double seconds, int status) {
  return ms::guard([&] { ms::rank_process::exit_after(ms::from_seconds(seconds), status); });
}

void ms_call_off_exit(void) { ms::rank_process::call_off_exit(); }

void ms_memory_withhold_from_children(void* address) {
  ms::shared_heap::withhold_from_children(address);
}

void ms_memory_expect_exec(int is_expected) { ms::shared_heap::expect_exec(is_expected != 0); }

ms_status ms_comm_leave(ms_comm* comm, uint64_t series, uint64_t calls, const char* why) {
  return ms::guard([&] { comm->matcher().depart(series, calls, why); });
}

ms_status ms_comm_check_leavers(ms_comm* comm, uint64_t series, uint64_t call) {
  return ms::guard([&] { comm->matcher().check_leavers(series, call); });
}

void ms_comm_discard(ms_comm* comm) { delete comm; }

}  // extern "C"
