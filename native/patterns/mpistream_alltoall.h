/* The cost model, and the planners of all-to-alls. Every rank derives the same plan. This header is
 * internal, and what a call returns lasts until the thread's next call of that function. */
#ifndef MPISTREAM_ALLTOALL_H
#define MPISTREAM_ALLTOALL_H

#include "mpistream_core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  MS_ALLTOALL_AUTO,
  MS_ALLTOALL_DIRECT,
  MS_ALLTOALL_SPREAD,
  MS_ALLTOALL_FAST
} ms_alltoall_algorithm;

typedef struct {
  const int64_t* node_of; /* for each rank; nodes are numbered from 0, with no gaps */
  int size;
} ms_placement;

/* Rank i sends counts[i * stride + j] * unit bytes to rank j. The total must be below 2^62. */
typedef struct {
  ms_placement placement;
  const int64_t* counts;
  int64_t stride, unit;
} ms_traffic;

/* mpistream/patterns/cost.py explains the fields of these two. */
typedef struct {
  double intra_latency, intra_bandwidth, inter_latency, inter_bandwidth, nics_per_node;
  double message_gap, copy_rate, reduce_rate, handshake, pair_bandwidth;
} ms_machine;

typedef struct {
  double intra_messages, intra_bytes, inter_messages, inter_bytes, longest_intra;
  double copied_bytes, reduced_bytes, nic_sharers;
} ms_load;

void ms_round_seconds(const ms_machine* machine, const ms_load* loads, size_t count,
                      double* seconds);

/* MS_ALLTOALL_AUTO uses these. `nic_sharers` ranks share a NIC when all of a node's ranks send. */
typedef struct {
  ms_machine machine;
  double nic_sharers;
} ms_alltoall_costs;

typedef struct {
  ms_alltoall_algorithm algorithm;
  int rank;
  int64_t step_bytes; /* the most that FAST gives a NIC in a round; it stages four times this */
  ms_alltoall_costs costs;
} ms_alltoall_options;

typedef struct {
  ms_alltoall_algorithm algorithm; /* never MS_ALLTOALL_AUTO */
  const ms_step* steps;            /* in bytes, with every message piped under tag 0 */
  size_t step_count;
} ms_alltoall_plan;

ms_status ms_alltoall_make_plan(const ms_traffic* traffic, const ms_alltoall_options* options,
                                ms_alltoall_plan* plan);

/* Sets is_rail[peer] for the ranks of other nodes with which FAST pairs this one. */
ms_status ms_fast_rails(const ms_placement* placement, int rank, uint8_t* is_rail);

typedef struct {
  const int64_t* bytes; /* [count], for each NIC */
  const int32_t* peers; /* [count, nodes] */
  size_t count;
} ms_fast_stages;

/* Gives the exact stages. A plan runs rounded stages, which are fewer. */
ms_status ms_fast_decompose(const ms_traffic* traffic, ms_fast_stages* stages);

/* Does the same by the textbook's method, for `mpistream bench planning` to compare with. */
ms_status ms_fast_decompose_by_textbook(const ms_traffic* traffic, ms_fast_stages* stages);

#ifdef __cplusplus
}
#endif

#endif
