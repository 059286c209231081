#include "cases.h"

typedef struct {
  int *incoming, *outgoing, count;
} Relay;

static int pass_on(void* argument) {
  const Relay* relay = argument;
  for (int index = 0; index < relay->count; ++index) {
    relay->outgoing[index] = relay->incoming[index] + 1;
  }
  return 0;
}

static void relay_round_the_ring(Relay relay) {
  enum { kSteps = 6 };
  MPI_Request ring[2];
  MPIX_Graph step;
  for (int index = 0; index < relay.count; ++index) relay.outgoing[index] = 100 * rank + index;
  ring_init(relay.incoming, relay.outgoing, relay.count, 0, MPI_COMM_WORLD, ring);
  OK(MPI_Matchall(2, ring));

  for (int is_recorded = 0; is_recorded < 2; ++is_recorded) {
    if (is_recorded) OK(MPIX_Graph_begin(&queue));
    OK(MPI_Enqueue_start(&queue, &ring[1]));
    OK(MPI_Enqueue_start(&queue, &ring[0]));
    OK(MPIX_Enqueue_wait_started(&queue));
    OK(MPIX_Enqueue_host_function(&queue, pass_on, &relay));
  }
  OK(MPIX_Graph_end(&queue, &step));
  OK(MPIX_Enqueue_graph(&queue, step, 0));
  OK(MPIX_Enqueue_graph(&queue, step, kSteps - 1));
  OK(MPIX_Graph_free(&step));
  free_all(2, ring);
  OK(MPI_Queue_fence(&queue));

  const int origin = (rank + kSteps * (size - 1)) % size;
  for (int index = 0; index < relay.count; ++index) {
    EXPECT(relay.outgoing[index] == 100 * origin + index + kSteps);
  }
  EXPECT(step == MPIX_GRAPH_NULL);
}

CASE(any_memory_and_size_goes_round_a_ring) {
  for (int count = 1; count < 200000; count *= 330) {
    Relay relay = {calloc(count, sizeof(int)), calloc(count, sizeof(int)), count};
    relay_round_the_ring(relay);
    free(relay.incoming);
    OK(MPIX_Alloc_direct(count * sizeof(int), MPI_QUEUE_TYPE_HOST, NULL, &relay.incoming));
    EXPECT(relay.incoming[count - 1] == 0);
    relay_round_the_ring(relay);
    OK(MPIX_Free_direct(relay.incoming));
    free(relay.outgoing);
  }
}

CASE(one_call_starts_and_waits) {
  int incoming = -1, outgoing = rank;
  Relay relay = {&incoming, &outgoing, 1};
  MPI_Request requests[3] = {MPI_REQUEST_NULL};
  ring_init(&incoming, &outgoing, 1, 0, MPI_COMM_WORLD, requests + 1);
  FAILS(MPIX_Enqueue(&queue, 3, requests), MPI_ERR_REQUEST, "not matched");
  OK(MPI_Matchall(3, requests));
  OK(MPIX_Enqueue(&queue, 0, NULL));
  for (int step = 0; step < size; ++step) {
    OK(MPIX_Enqueue(&queue, 3, requests));
    OK(MPIX_Enqueue_host_function(&queue, pass_on, &relay));
  }
  OK(MPI_Queue_fence(&queue));
  EXPECT(outgoing == rank + size);
  free_all(2, requests + 1);
}

CASE(statuses_give_the_source_the_tag_and_what_was_sent) {
  static const int outgoing[3] = {7, 8, 9}; /* on a page that cannot be written */
  int incoming[5] = {0, 0, 0, -1, -1}, counts[5];
  MPI_Request requests[5] = {MPI_REQUEST_NULL};
  MPI_Status statuses[5];
  MPI_Recv_init(incoming, 5, MPI_INT, previous, 42, MPI_COMM_WORLD, &requests[1]);
  MPI_Ssend_init(outgoing, 3, MPI_INT32_T, next, 42, MPI_COMM_WORLD, &requests[2]);
  MPI_Recv_init(incoming, 5, MPI_INT, MPI_PROC_NULL, 1, MPI_COMM_WORLD, &requests[3]);
  MPI_Send_init(outgoing, 3, MPI_INT, MPI_PROC_NULL, 1, MPI_COMM_WORLD, &requests[4]);
  OK(MPI_Matchall(5, requests));
  OK(MPI_Enqueue_startall(&queue, 5, requests));
  OK(MPI_Enqueue_waitall(&queue, 5, requests, statuses));
  OK(MPI_Queue_fence(&queue));

  for (int index = 0; index < 5; ++index) MPI_Get_count(&statuses[index], MPI_INT, &counts[index]);
  EXPECT(incoming[2] == 9 && incoming[3] == -1);
  EXPECT(statuses[0].MPI_SOURCE == MPI_ANY_SOURCE && counts[0] == 0);
  EXPECT(statuses[1].MPI_SOURCE == previous && statuses[1].MPI_TAG == 42 && counts[1] == 3);
  EXPECT(statuses[3].MPI_SOURCE == MPI_PROC_NULL && statuses[3].MPI_TAG == MPI_ANY_TAG);
  EXPECT(counts[3] == 0);
  free_all(4, requests + 1);
}

CASE(empty_messages_and_bytes_pair) {
  const double outgoing = rank + 0.5;
  double incoming = 0;
  MPI_Request requests[4];
  ring_init(NULL, NULL, 0, 0, MPI_COMM_WORLD, requests);
  MPI_Send_init(&outgoing, sizeof outgoing, MPI_BYTE, next, 1, MPI_COMM_WORLD, &requests[2]);
  MPI_Recv_init(&incoming, 1, MPI_DOUBLE, previous, 1, MPI_COMM_WORLD, &requests[3]);
  OK(MPI_Matchall(4, requests));
  run(4, requests);
  run(0, NULL);
  EXPECT(incoming == previous + 0.5);
  free_all(4, requests);
}

CASE(a_ready_send_finishes_before_its_receive_starts) {
  int incoming = -1;
  MPI_Request ring[2];
  MPI_Recv_init(&incoming, 1, MPI_INT, previous, 0, MPI_COMM_WORLD, &ring[0]);
  MPI_Rsend_init(&rank, 1, MPI_INT, next, 0, MPI_COMM_WORLD, &ring[1]);
  OK(MPI_Matchall(2, ring));
  meet();
  run(1, &ring[1]);
  run(1, &ring[0]);
  EXPECT(incoming == previous);
  free_all(2, ring);
}

CASE(equal_requests_pair_in_the_order_of_their_matches) {
  const int outgoing[2] = {10, 20};
  int incoming[2];
  MPI_Request made[4];
  ring_init(&incoming[0], &outgoing[0], 1, 0, MPI_COMM_WORLD, made);
  ring_init(&incoming[1], &outgoing[1], 1, 0, MPI_COMM_WORLD, made + 2);
  OK(MPI_Matchall(4, (MPI_Request[]){made[2], made[0], made[1], made[3]}));
  run(4, made);
  EXPECT(incoming[0] == 20 && incoming[1] == 10);
  free_all(4, made);
}

CASE(direct_memory_outlasts_the_work_that_uses_it) {
  int *outgoing, incoming[1000];
  MPI_Request ring[2];
  OK(MPIX_Alloc_direct(sizeof incoming, MPI_QUEUE_TYPE_HOST, NULL, &outgoing));
  outgoing[999] = 5 + rank;
  ring_init(incoming, outgoing, 1000, 0, MPI_COMM_WORLD, ring);
  OK(MPI_Matchall(2, ring));
  OK(MPIX_Free_direct(outgoing));
  run(2, ring);
  EXPECT(incoming[999] == 5 + previous);
  free_all(2, ring);
}

CASE(a_fence_lets_the_programs_own_messages_through) {
  enum { kLong = 1 << 16 };
  static int own[2][kLong];
  int incoming = -1;
  MPI_Request ring[2], plain;
  ring_init(&incoming, &rank, 1, 0, MPI_COMM_WORLD, ring);
  OK(MPI_Matchall(2, ring));
  own[0][kLong - 1] = 77;
  /* On the same tag. The last rank joins the ring only once rank 0 has taken its message. */
  if (rank == 0) MPI_Irecv(own[1], kLong, MPI_INT, size - 1, 0, MPI_COMM_WORLD, &plain);
  if (rank == size - 1) MPI_Ssend(own[0], kLong, MPI_INT, 0, 0, MPI_COMM_WORLD);
  run(2, ring);
  if (rank == 0) OK(MPI_Wait(&plain, MPI_STATUS_IGNORE));
  EXPECT(incoming == previous && (rank != 0 || own[1][kLong - 1] == 77));
  free_all(2, ring);
}
