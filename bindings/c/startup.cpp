// Starts the library in MPI_Init, and winds it up in MPI_Finalize.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <utility>

#include "context.hpp"
#include "queue.hpp"
#include "request.hpp"
#include "self_attributes.hpp"
#include "world.hpp"

namespace ms::c {
namespace {

// The level cannot be raised later, and MPI is free to give more than was asked for.
int thread_level(int asked) { return ms_may_need_threads() != 0 ? MPI_THREAD_MULTIPLE : asked; }

std::atomic<bool> has_started{false};

// This is the oldest callback, so the program's own have had their turn when it runs.
int wind_up(MPI_Comm, int, void*, void*) {
  static bool has_run = false;
  if (std::exchange(has_run, true)) return MPI_SUCCESS;
  const auto attempt = [](auto step) {
    guard(MPI_COMM_WORLD, "MPI_Finalize", [&] {
      try {
        step();
      } catch (const Error& error) {
        // No caller is left to return it to.
        if (has_handler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)) {
          std::fprintf(stderr, "mpistream: MPI_Finalize: %s\n", error.what());
        }
        throw;
      }
    });
  };
  attempt(world::leave);
  const auto queues = Queues::get().all();
  for (const auto& queue : queues) attempt([&] { queue->finish_sends(); });
  for (const auto& queue : queues) attempt([&] { queue->close(); });
  for (const auto& request : Requests::get().all()) request->free();
  attempt(world::close);
  // Every rank is in MPI_Finalize by now, and so will propose no more.
  attempt([] { finish_agreements(MPI_COMM_NULL, std::min(timeout_or_default(), 5.0)); });
  ms_rank_end();
  if (ms_trace_end("") != MS_OK) std::fprintf(stderr, "mpistream: %s\n", ms_last_error());
  return MPI_SUCCESS;
}

int start_up(int code) {
  if (code != MPI_SUCCESS) return code;
  return guard(MPI_COMM_WORLD, "MPI_Init", [] {
    world::open();
    Context::open();
    call_at_finalize(wind_up);
    has_started = true;
  });
}

}  // namespace

extern "C" {

int MPI_Init(int* argc, char*** argv) {
  int level = thread_level(MPI_THREAD_SINGLE);
  return start_up(level == MPI_THREAD_SINGLE ? PMPI_Init(argc, argv)
                                             : PMPI_Init_thread(argc, argv, level, &level));
}

int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  return start_up(PMPI_Init_thread(argc, argv, thread_level(required), provided));
}

int MPI_Finalize() {
  // A forked child may come here through the exit handlers that it has inherited.
  if (ms_rank_check() != MS_OK) return MPI_SUCCESS;
  if (!has_started.exchange(false)) return PMPI_Finalize();
  // MPICH stops locking before it runs callbacks, while our thread may be inside it. So wind up
  // first, after the program's callbacks, which may yet use a queue.
  const int error = delete_self_attributes();
  wind_up(MPI_COMM_SELF, 0, nullptr, nullptr);
  const int code = PMPI_Finalize();
  return error != MPI_SUCCESS ? error : code;
}

}  // extern "C"
}  // namespace ms::c
