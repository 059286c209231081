/* Sets new counts for an all-to-allv. Each rank fills in a line, the lines are all-gathered into a
 * table, and every rank accepts or refuses that table alike. The binding words the error for a
 * refusal. This header is internal. */
#ifndef MPISTREAM_COUNTS_H
#define MPISTREAM_COUNTS_H

#include "mpistream_alltoall.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A line is this header, followed by the number of rows that its rank sends to each rank. */
typedef struct {
  int64_t sequence; /* the request's number among the collectives; 0 if the rank has failed */
  int64_t starts;
  int64_t claim; /* a digest of its recv_counts, or 0 */
  int64_t recv_rows, step_bytes, is_on_gpu, has_fabric;
} ms_counts_header;

/* The state of one request. The binding owns everything that it points to. */
typedef struct {
  ms_request* request;
  ms_schedule* schedule; /* receives the steps, which last until the thread's next plan */
  ms_placement placement;
  int rank;
  ms_alltoall_algorithm asked;
  int64_t send_rows, row_bytes;
  ms_counts_header terms;
  const ms_alltoall_costs* costs; /* [2]: for the host, and for a GPU */
  int is_matched;

  int64_t* received; /* [size]: the rows that come from each rank */
  ms_alltoall_algorithm taken;
  int64_t most_proxied; /* the bytes that the busiest rank receives; 0 if all have a fabric */
} ms_counts;

/* Writes the header of a line whose counts are filled in. `claimed` is recv_counts, or null. */
void ms_counts_write_header(const ms_counts* counts, int64_t* line, const int64_t* claimed);

/* Plans from the table, and replans the request if it is matched. MS_PENDING means a refusal. */
ms_status ms_counts_adopt(ms_counts* counts, const int64_t* table);

/* Plans "direct" or "spread" from `sent` and `counts->received` alone, without checking them. */
ms_status ms_counts_adopt_own(ms_counts* counts, const int64_t* sent);

/* ---- "fast" and "auto" without the whole table. summaries.hpp describes the two smaller ones ----
 */

typedef struct {
  int64_t* lines;     /* of this node's ranks */
  int64_t* summaries; /* of all nodes */
  int64_t stride;     /* of the summaries, in words */
} ms_node_tables;

/* Gives the words of a rank's line and of a node's summary. */
void ms_counts_measure_tables(int ranks, int nodes, int64_t* line_words, int64_t* summary_words);

/* Writes this rank's line, from `sent` and `counts->received`. */
void ms_counts_write_line(const ms_counts* counts, const int64_t* sent, int64_t* line);

/* Writes this node's summary, and its 2 * size `shifts`, whose maxima over all ranks "auto" needs.
 */
ms_status ms_counts_summarise(const ms_counts* counts, const ms_node_tables* tables,
                              int64_t* shifts);

/* Plans from the gathered tables, and uses the summaries up. */
ms_status ms_counts_adopt_summaries(ms_counts* counts, const ms_node_tables* tables,
                                    const int64_t* shifts);

/* ---- "fast" and "auto" for counts that are made in the stream ---- */

typedef struct {
  ms_placement placement;
  int rank;
  ms_alltoall_algorithm asked;
  int64_t step_bytes, is_on_gpu, has_fabric;
  ms_alltoall_costs costs[4];  /* for the host and a GPU on the proxy, and then on a fabric */
  ms_alltoall_algorithm taken; /* by the latest start */
} ms_start_planner;

/* Makes it the planner of `counts`, whose peers must be all ranks in order. */
ms_status ms_start_planner_attach(ms_start_planner* planner, ms_stream_counts* counts);

/* ---- The all-gather of lines, for ranks that all share memory ---- */

typedef struct ms_board ms_board;

/* Rank 0 creates the board in its shared memory and sets `offset`. The others pass that in. */
ms_status ms_board_open(const ms_memory_name* home, int rank, int size, uint64_t* offset,
                        ms_board** board);
void ms_board_free(ms_board* board);

/* Returns MS_PENDING after a short wait. Call it again with `is_repeat` set to go on waiting. */
ms_status ms_board_gather(ms_board* board, const int64_t* line, int64_t* table, int is_repeat);

#ifdef __cplusplus
}
#endif

#endif
