/* The runtime that both bindings share: settings, communicators, agreement, matching, waiting and
 * ending. This header is internal, and follows the rules at the top of mpistream_core.h. */
#ifndef MPISTREAM_RUNTIME_H
#define MPISTREAM_RUNTIME_H

#include "mpistream_core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ms_agreement ms_agreement;
typedef struct ms_match ms_match;

/* ---- Settings: the MPISTREAM_* variables in runtime/settings.cpp ---- */

/* Gives the variable's checked value, or its default. `name` has no prefix. */
ms_status ms_setting(const char* name, const char** value);

/* Returns the values that the variable may have, with ", " between them. */
const char* ms_setting_choices(const char* name);

/* Gives MPISTREAM_TIMEOUT. If its value is invalid, the call fails but still gives the default, for
 * waits that must go ahead. */
ms_status ms_timeout(double* seconds);

/* Returns whether some messages may need MPI_THREAD_MULTIPLE. It works before MPI has started. */
int ms_may_need_threads(void);

ms_status ms_fabric_version(const char** version);

/* ---- Waiting. The loop is the binding's, so that signals get through ---- */

typedef struct {
  double timeout, yield_seconds; /* the loop yields for `yield_seconds`, and sleeps after that */
  double waited;                 /* not counting time while the job was suspended */
  int64_t last_poll;
} ms_wait;

/* Call one of these after each poll. Both return 0 once the time is up, and the second pauses. */
int ms_wait_has_time(ms_wait* wait);
int ms_wait_pause(ms_wait* wait);

/* ---- Agreement: checks that all ranks made the same collective call ---- */

/* Begins a nonblocking all-reduce on `mpi->comm`. If `status` is an error, then `statement` says
 * what stopped this rank. `rank` names this rank in the other ranks' messages. Ranks may differ in
 * their `vote`. */
ms_status ms_agreement_propose(const ms_mpi* mpi, int rank, ms_status status, const char* statement,
                               int vote, ms_agreement** agreement);
ms_status ms_agreement_test(ms_agreement* agreement);

/* After the test passes, this gives a rank's error, or MS_ERR_MATCH if statements differ. */
ms_status ms_agreement_verdict(const ms_agreement* agreement);
int ms_agreement_has_votes(const ms_agreement* agreement); /* from any rank */
void ms_agreement_free(ms_agreement* agreement);

/* Is pending while an agreement on `comm` is unfinished. Null stands for every communicator. */
ms_status ms_agreements_test_all(const ms_mpi_handle* comm);

/* ---- Communicators ---- */

typedef struct {
  const char* transport; /* null or "auto" takes MPISTREAM_TRANSPORT */
  int ranks_per_node;    /* 0 takes MPISTREAM_RANKS_PER_NODE, and stays 0 if that is not set */
  ms_sharing sharing;
  int world_rank, world_size;
  const char* sysfs;         /* where NICs and GPUs are described */
  const char* thread_advice; /* how this binding's users get MPI_THREAD_MULTIPLE */
} ms_comm_options;

/* Checks every setting, fills in the first two options, and opens the trace if there is one. All
 * ranks must then agree on `statement`. */
ms_status ms_comm_options_resolve(ms_comm_options* options, const char** statement);

typedef struct {
  ms_mpi mpi; /* its communicator is the runtime's alone, and must return errors */
  int rank, size;
  ms_mpi_handle node; /* this machine's ranks, in order; it may be freed after the call */
  int node_rank, node_size;
  const int* world_ranks; /* maps ranks to MPI_COMM_WORLD for a trace; null if they are equal */
} ms_group;

/* Surveys the nodes. It is collective and blocks in MPI, but starts no thread and no network. */
ms_status ms_comm_create(const ms_comm_options* options, const ms_group* group, ms_comm** comm);

/* Opens the transports, and may be repeated. With `waits_for_node`, it is pending until the node's
 * other ranks have said which NIC they use. A rank that no transport reaches is not an error here:
 * it fails each match that needs that rank, and it fails ms_comm_check_routes. */
ms_status ms_comm_connect(ms_comm* comm, int waits_for_node);
ms_status ms_comm_check_routes(const ms_comm* comm);

typedef struct {
  const int* node_of; /* a label for each rank's node */
  int is_one_host;
  const ms_memory_name* home; /* rank 0's memory, if shm reaches every rank; or else null */
  const char* nic;            /* describes the NIC once one is open; empty otherwise */
} ms_comm_facts;

ms_comm_facts ms_comm_describe(const ms_comm* comm);

/* Reads the control messages that have arrived, and pairs the offers among them. */
ms_status ms_comm_poll(ms_comm* comm);

typedef struct {
  uint64_t bytes, messages;
  double wait_seconds;
} ms_flow;

/* Fills in the peers that have had traffic. Each array has an entry for every rank, and a last one
 * for the MPI library's own collectives. */
ms_status ms_comm_stats(ms_comm* comm, ms_flow* sent, ms_flow* received);

/* Is pending until the requests are gone and every rank has called it. After MS_OK no message is
 * left on the MPI communicator, which may be freed. */
ms_status ms_comm_free(ms_comm* comm);

/* Frees a communicator that was never connected, without the other ranks. */
void ms_comm_discard(ms_comm* comm);

/* ---- Matching ---- */

/* Makes a collective's match wait for the ranks to agree on its arguments. The match fails if a
 * rank leaves `series` before making `call`. */
void ms_request_set_agreement(ms_request* request, const ms_agreement* agreement, uint64_t series,
                              uint64_t call);
ms_status ms_request_test_agreement(ms_request* request);

/* Fails the request's match, for a reason that only the binding knows. */
void ms_request_refuse(ms_request* request, ms_status status, const char* why);

/* Returns MS_OK once the request is matched. Until then, ms_last_error() says what is missing. */
ms_status ms_request_test_match(ms_request* request);

/* Only one thread at a time may use a match. Adding a request to it sends the request's offers. */
ms_status ms_match_create(ms_match** match);
ms_status ms_match_add(ms_match* match, ms_request* request);

/* Is pending until every request has matched, failed or been freed, or until a second has passed
 * since one failed. `settled` lists the requests that have done so, each by the order in which it
 * was added, and only grows. ms_request_test_match gives each one's outcome. It polls for up to
 * `seconds`. */
ms_status ms_match_test(ms_match* match, double seconds, const size_t** settled, size_t* count);

/* Says what the match is waiting for, for the message of a time-out. */
const char* ms_match_describe(const ms_match* match);
void ms_match_free(ms_match* match);

/* ---- Ranks that leave ---- */

/* A series is a sequence of calls, counted from 1, that all ranks make in one order. A binding may
 * number more of them. */
enum {
  MS_SERIES_FAILURE, /* has no calls, and leaving it fails every wait of the other ranks */
  MS_SERIES_CALLS,   /* the collective calls; leaving it also refuses all matches */
  MS_FIRST_FREE_SERIES
};

/* Tells the other ranks that this one ends the series after `calls`. `why` follows "rank 3 ". */
ms_status ms_comm_leave(ms_comm* comm, uint64_t series, uint64_t calls, const char* why);

/* These two are cheap enough for any loop. The first gives MS_ERR_PEER if a rank on this machine
 * has died, and the second also if a rank has failed, or has left the series before that call. */
ms_status ms_comm_check_neighbours(ms_comm* comm);
ms_status ms_comm_check_leavers(ms_comm* comm, uint64_t series, uint64_t call);

/* ---- The rank's process ---- */

/* Between these two calls, exit() on one of several ranks is a failure, and says so. */
void ms_rank_begin(int rank, int size);
void ms_rank_end(void);

/* Returns MS_ERR_USAGE in a child that was forked between ms_rank_begin and ms_rank_end. */
ms_status ms_rank_check(void);

/* Ends the process with `status` in `seconds`, whatever it is doing, unless that is called off. */
ms_status ms_exit_after(double seconds, int status);
void ms_call_off_exit(void);

/* A forked child gets a copy of all that came from ms_memory_allocate. The first call spares that
 * copy for scratch memory. The second spares it for this thread's forks, if the parent waits until
 * the child has called exec. */
void ms_memory_withhold_from_children(void* address);
void ms_memory_expect_exec(int is_expected);

/* ---- MPISTREAM_TRACE ---- */

/* Starts recording if the variable is set, so that a queue may come before any communicator. */
ms_status ms_trace_record(int* is_traced);

/* Writes the file, if there is one, for the last time. `failure` is empty after a good run. */
ms_status ms_trace_end(const char* failure);

#ifdef __cplusplus
}
#endif

#endif
