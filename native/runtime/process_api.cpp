// The C interface of waiting, forks, endings and the trace.
#include <thread>

#include "base/clock.hpp"
#include "base/rank_process.hpp"
#include "base/shared_heap.hpp"
#include "mpistream_runtime.h"
#include "runtime/guard.hpp"
#include "runtime/settings.hpp"
#include "trace/writer.hpp"

extern "C" {

int ms_wait_has_time(ms_wait* wait) {
  const ms::Duration now = ms::Clock::now().time_since_epoch();
  const ms::Duration gap =
      wait->last_poll != 0 ? now - ms::Duration(wait->last_poll) : ms::Duration();
  wait->last_poll = now.count();
  wait->waited += ms::to_seconds(ms::Stopwatch::time_awake(gap, ms::from_seconds(wait->timeout)));
  return wait->waited < wait->timeout ? 1 : 0;
}

int ms_wait_pause(ms_wait* wait) {
  constexpr double kLongestSleep = 0.002;
  if (ms_wait_has_time(wait) == 0) return 0;
  if (wait->waited < wait->yield_seconds) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(ms::from_seconds(std::min(wait->waited / 32, kLongestSleep)));
  }
  return 1;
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

ms_status ms_trace_record(int* is_traced) {
  return ms::guard([&] {
    *is_traced = ms::settings::read("TRACE").empty() ? 0 : 1;
    if (*is_traced != 0) ms::trace::Recorder::turn_on();
  });
}

ms_status ms_trace_end(const char* failure) {
  return ms::guard([&] { ms::trace::TraceWriter::get().end(failure); });
}

}  // extern "C"
