// The C API's calls for MPISTREAM_TRACE.
#include "runtime/guard.hpp"
#include "trace/writer.hpp"

extern "C" {

ms_status ms_trace_record(void) {
  return ms::guard([] { ms::trace::Recorder::turn_on(); });
}

ms_status ms_trace_open(const char* folder, int rank, int ranks) {
  return ms::guard([&] { ms::trace::TraceWriter::get().open(folder, rank, ranks); });
}

ms_status ms_trace_align(const ms_mpi* mpi, int rank, int size, double timeout) {
  return ms::guard([&] {
    ms::trace::TraceWriter::get().align(ms::Mpi(*mpi), rank, size, ms::from_seconds(timeout));
  });
}

ms_status ms_trace_end(const char* failure) {
  return ms::guard([&] { ms::trace::TraceWriter::get().end(failure); });
}

}  // extern "C"
