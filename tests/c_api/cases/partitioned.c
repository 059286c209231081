#include <mpistream/device.h>

#include "cases.h"

enum { kSent = 6, kReceived = 4, kCount = 24 };

typedef struct {
  MPI_Request requests[2];
  mpistream_handle receive, send;
  int outgoing[kCount], incoming[2 * kCount], step, marked;
} Ring;

static int swap(void* argument) {
  Ring* ring = argument;
  ++ring->step;
  for (int index = 0; index < ring->marked * kCount / kSent; ++index) {
    ring->outgoing[index] = 1000 * rank + ring->step + index;
    if ((index + 1) % (kCount / kSent) == 0) pready(ring->send, index / (kCount / kSent));
  }
  for (int index = 0; index < kCount && ring->marked == kSent; ++index) {
    if (!pwait(ring->receive, index / (kCount / kReceived))) return 1;
    if (ring->incoming[2 * index] != 1000 * previous + ring->step + index) return 1;
  }
  return 0;
}

static void open_ring(Ring* ring, int source, int dest) {
  MPI_Datatype spaced;
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
  MPI_Type_commit(&spaced);
  OK(MPI_Precv_init(ring->incoming, kReceived, kCount / kReceived, spaced, source, 3,
                    MPI_COMM_WORLD, MPI_INFO_NULL, &ring->requests[0]));
  OK(MPI_Psend_init(ring->outgoing, kSent, kCount / kSent, MPI_INT, dest, 3, MPI_COMM_WORLD,
                    MPI_INFO_NULL, &ring->requests[1]));
  MPI_Type_free(&spaced);
  FAILS(MPIX_Request_get_handle(ring->requests[0], &ring->receive), MPI_ERR_REQUEST, "matched");
  OK(MPI_Matchall(2, ring->requests));
  OK(MPIX_Request_get_handle(ring->requests[0], &ring->receive));
  OK(MPIX_Request_get_handle(ring->requests[1], &ring->send));
}

static void enqueue_step(Ring* ring, MPI_Status* statuses) {
  OK(MPI_Enqueue_startall(&queue, 2, ring->requests));
  OK(MPIX_Enqueue_host_function(&queue, swap, ring));
  OK(MPI_Enqueue_waitall(&queue, 2, ring->requests, statuses));
}

CASE(a_function_marks_and_awaits_parts) {
  Ring ring = {.marked = kSent};
  MPI_Status statuses[2];
  MPIX_Graph graph;
  int count;
  open_ring(&ring, previous, next);
  OK(MPIX_Graph_begin(&queue));
  enqueue_step(&ring, statuses);
  OK(MPIX_Graph_end(&queue, &graph));
  OK(MPIX_Enqueue_graph(&queue, graph, 20));
  OK(MPI_Queue_fence(&queue));
  MPI_Get_count(&statuses[0], MPI_INT, &count);
  EXPECT(ring.step == 20 && count == kCount && statuses[0].MPI_SOURCE == previous);
  EXPECT(ring.incoming[1] == 0 && parrived(ring.receive, 0));
  FAILS(MPI_Pready(0, ring.requests[1]), MPI_ERR_REQUEST, "MPIX_Request_get_handle");
  FAILS(MPI_Parrived(ring.requests[0], 0, &count), MPI_ERR_REQUEST, "MPIX_Request_get_handle");
  OK(MPIX_Graph_free(&graph));
  free_all(2, ring.requests);
}

CASE(an_unmatched_partitioned_request_is_still_mpis) {
  int outgoing[2] = {rank, 7}, incoming[2] = {-1, -1};
  MPI_Request requests[2];
  for (int tag = 3; tag <= 4; ++tag) { /* A matched pair has had the first tag. */
    OK(MPI_Precv_init(incoming, 2, 1, MPI_INT, previous, tag, MPI_COMM_WORLD, MPI_INFO_NULL,
                      &requests[0]));
    OK(MPI_Psend_init(outgoing, 2, 1, MPI_INT, next, tag, MPI_COMM_WORLD, MPI_INFO_NULL,
                      &requests[1]));
    OK(MPI_Startall(2, requests));
    OK(MPI_Pready_range(0, 1, requests[1]));
    await(&requests[0]);
    await(&requests[1]);
    EXPECT(incoming[0] == previous && incoming[1] == outgoing[1]++);
    free_all(2, requests);
  }
}

CASE(a_part_that_is_never_marked_fails_the_queue) {
  Ring ring = {.marked = kSent - 1};
  open_ring(&ring, MPI_PROC_NULL, MPI_PROC_NULL);
  enqueue_step(&ring, MPI_STATUSES_IGNORE);
  OK(MPI_Queue_fence(&queue));
  free_all(2, ring.requests);
  open_ring(&ring, rank, rank);
  enqueue_step(&ring, MPI_STATUSES_IGNORE);
  FAILS(MPI_Queue_free(&queue), MPI_ERR_ARG, "part 5 was never marked");
  free_all(2, ring.requests);
  OK(MPI_Queue_init(&queue, MPI_QUEUE_TYPE_HOST, NULL));
}
