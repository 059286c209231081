/* New counts for an all-to-allv: each rank signs a line, the lines are gathered into a table, and
 * every rank comes to the same verdict on it. The binding finds the words for a refusal. This
 * header is internal.
 */
#ifndef MPISTREAM_COUNTS_H
#define MPISTREAM_COUNTS_H

#include "mpistream_alltoall.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A line is this, and then the rows that its rank sends to each. */
typedef struct {
  int64_t sequence; /* of the request; 0 if the rank has failed */
  int64_t starts;
  int64_t claim; /* a digest of its recv_counts, or 0 */
  int64_t recv_rows, step_bytes, is_on_gpu, has_fabric;
} ms_counts_header;

/* One request's. The binding owns all that it points to. */
typedef struct {
  ms_request* request;
  ms_schedule* schedule; /* gets the steps, which last until the thread's next plan */
  ms_placement placement;
  int rank;
  ms_alltoall_algorithm asked;
  int64_t send_rows, row_bytes;
  ms_counts_header terms;
  const ms_alltoall_costs* costs; /* on the host, and on a GPU */
  int is_matched;

  int64_t* received; /* [size]: the rows that come from each rank */
  ms_alltoall_algorithm taken;
  int64_t most_proxied; /* the bytes that the busiest rank receives; 0 if all have a fabric */
} ms_counts;

/* Heads a line that has its counts. `claimed` is null, or what this rank expects to receive. */
void ms_counts_sign(const ms_counts* counts, int64_t* line, const int64_t* claimed);

/* Plans for a table, and replans a matched request. Pending if the table is refused. */
ms_status ms_counts_adopt(ms_counts* counts, const int64_t* table);

/* The same for "direct" and "spread", from `sent` and `received` alone, which are not checked. */
ms_status ms_counts_adopt_own(ms_counts* counts, const int64_t* sent);

/* ---- The all-gather of lines, for ranks that all share memory ---- */

typedef struct ms_board ms_board;

/* Rank 0 makes it, in its own shared memory, and sets `offset` for the others to open it by. */
ms_status ms_board_open(const ms_memory_name* home, int rank, int size, uint64_t* offset,
                        ms_board** board);
void ms_board_free(ms_board* board);

/* Pending after a short wait. The calls that follow it then pass `is_repeat`. */
ms_status ms_board_gather(ms_board* board, const int64_t* line, int64_t* table, int is_repeat);

#ifdef __cplusplus
}
#endif

#endif
