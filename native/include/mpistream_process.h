/* What the core's bindings need for forks, endings and suspension. It is internal too. */
#ifndef MPISTREAM_PROCESS_H
#define MPISTREAM_PROCESS_H

#include "mpistream_core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* How much of the `gap` between two polls counts toward a `timeout`, all in seconds. A long gap is
 * taken for a suspension of the job. */
double ms_time_awake(double gap, double timeout);

/* ---- The rank's process ---- */

/* Between these two calls, exit() on one of several ranks is a failure, and says so. */
void ms_rank_begin(int rank, int size);
void ms_rank_end(void);

/* MS_ERR_USAGE in a child that was forked between them. */
ms_status ms_rank_check(void);

/* Ends the process with `status` in `seconds`, whatever it is doing, unless that is called off. */
ms_status ms_exit_after(double seconds, int status);
void ms_call_off_exit(void);

/* ---- Forks. A child gets a copy of what came from ms_memory_allocate ---- */

/* Spares that copy for scratch, which no child can read. */
void ms_memory_withhold_from_children(void* address);

/* Spares it for this thread's forks, if the parent waits until the child has called exec. */
void ms_memory_expect_exec(int is_expected);

/* ---- Ranks that leave ---- */

/* A series is a sequence of calls, counted from 1, that all ranks make in one order. A binding may
 * number more of them. */
enum {
  MS_SERIES_FAILURE, /* has no calls: to leave it fails every wait of the others */
  MS_SERIES_CALLS,   /* the collective calls: to leave it also refuses all matches */
  MS_FIRST_FREE_SERIES
};

/* Tells the others that this rank ends the series after `calls`. `why` follows "rank 3 ". */
ms_status ms_comm_leave(ms_comm* comm, uint64_t series, uint64_t calls, const char* why);

/* MS_ERR_PEER if a rank has failed, or has left before that call. Cheap enough for any loop. */
ms_status ms_comm_check_leavers(ms_comm* comm, uint64_t series, uint64_t call);

/* Frees one that has not been used, without the other ranks. */
void ms_comm_discard(ms_comm* comm);

#ifdef __cplusplus
}
#endif

#endif
