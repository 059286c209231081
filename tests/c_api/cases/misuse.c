#include "cases.h"

static int return_seven(void* unused) {
  (void)unused;
  return 7;
}

static int count_call(void* calls) {
  ++*(int*)calls;
  return 0;
}

CASE(misuse_of_a_request_leaves_the_queue_usable) {
  int incoming = -1;
  MPI_Request ring[2];
  MPI_Queue other;
  OK(MPI_Queue_init(&other, MPI_QUEUE_TYPE_HOST, NULL));
  ring_init(&incoming, &rank, 1, 0, MPI_COMM_WORLD, ring);
  FAILS(MPI_Enqueue_start(&queue, ring), MPI_ERR_REQUEST, "call MPI_Match first");
  OK(MPI_Matchall(2, ring));
  FAILS(MPI_Start(ring), MPI_ERR_REQUEST, "MPI_Enqueue_start");
  FAILS(MPI_Startall(2, ring), MPI_ERR_REQUEST, "MPI_Enqueue_start");
  FAILS(MPI_Enqueue_wait(&queue, ring, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "no start");
  FAILS(MPI_Enqueue_startall(&queue, 2, ((MPI_Request[]){ring[0], ring[0]})), MPI_ERR_REQUEST,
        "twice");

  OK(MPI_Enqueue_startall(&queue, 2, ring));
  FAILS(MPI_Enqueue_start(&queue, ring), MPI_ERR_REQUEST, "already started");
  FAILS(MPI_Enqueue_wait(&other, ring, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "another queue");
  FAILS(MPI_Wait(ring, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "MPI_Queue_fence");
  OK(MPIX_Enqueue_wait_started(&queue));
  OK(MPI_Queue_fence(&queue));
  OK(MPI_Wait(ring, MPI_STATUS_IGNORE)); /* as for any inactive request */
  EXPECT(incoming == previous);

  incoming = -1;
  OK(MPI_Enqueue_startall(&other, 2, ring));
  OK(MPIX_Enqueue_wait_started(&other));
  OK(MPI_Queue_free(&other));
  EXPECT(incoming == previous && other == MPI_QUEUE_NULL);

  MPI_Request stale = ring[0];
  free_all(2, ring);
  FAILS(MPI_Enqueue_start(&queue, &stale), MPI_ERR_REQUEST, "has been freed");
}

CASE(bad_arguments_are_named) {
  MPI_Queue other, stale;
  MPIX_Graph graph = MPIX_GRAPH_NULL;
  void* memory;
  FAILS(MPI_Queue_init(&other, 9, NULL), MPI_ERR_ARG, "MPI_QUEUE_TYPE_HOST");
  FAILS(MPI_Queue_init(&other, MPI_QUEUE_TYPE_CUDA, NULL), MPI_ERR_ARG, "stream");
  FAILS(MPI_Queue_fence(&other), MPI_ERR_ARG, "MPI_QUEUE_NULL");
  FAILS(MPI_Queue_fence(NULL), MPI_ERR_ARG, "null pointer");
  OK(MPI_Queue_init(&other, MPI_QUEUE_TYPE_HOST, NULL));
  stale = other;
  OK(MPI_Queue_free(&other));
  FAILS(MPI_Queue_free(&stale), MPI_ERR_ARG, "freed");

  FAILS(MPI_Match(NULL), MPI_ERR_ARG, "null pointer");
  FAILS(MPI_Enqueue_startall(&queue, -1, NULL), MPI_ERR_COUNT, "-1");
  FAILS(MPIX_Enqueue_host_function(&queue, NULL, NULL), MPI_ERR_ARG, "function");
  FAILS(MPIX_Enqueue_graph(&queue, graph, 1), MPI_ERR_ARG, "MPIX_GRAPH_NULL");
  FAILS(MPIX_Graph_end(&queue, &graph), MPI_ERR_ARG, "not recording");

  FAILS(MPIX_Alloc_direct(-1, MPI_QUEUE_TYPE_HOST, NULL, &memory), MPI_ERR_ARG, "-1");
  FAILS(MPIX_Alloc_direct((MPI_Aint)1 << 60, MPI_QUEUE_TYPE_HOST, NULL, &memory), MPI_ERR_NO_MEM,
        "");
  OK(MPIX_Alloc_direct(0, MPI_QUEUE_TYPE_HOST, NULL, &memory));
  OK(MPIX_Free_direct(memory));
  FAILS(MPIX_Free_direct(memory), MPI_ERR_BASE, "already freed");
  OK(MPIX_Free_direct(NULL));
}

CASE(errors_do_not_run_out_of_codes) {
  for (int time = 0; time < 10000; ++time) FAILS(MPI_Match(NULL), MPI_ERR_ARG, "MPI_Match");
}

CASE(a_graph_is_checked_and_may_hold_another) {
  int incoming, calls = 0;
  MPI_Request ring[2];
  MPIX_Graph inner, outer;
  ring_init(&incoming, &rank, 1, 0, MPI_COMM_SELF, ring);
  OK(MPI_Matchall(2, ring));
  OK(MPIX_Graph_begin(&queue));
  FAILS(MPIX_Graph_begin(&queue), MPI_ERR_ARG, "already recording");
  FAILS(MPI_Queue_fence(&queue), MPI_ERR_ARG, "graph");
  OK(MPI_Enqueue_start(&queue, ring));
  FAILS(MPIX_Graph_end(&queue, &inner), MPI_ERR_REQUEST, "must wait");
  free_all(2, ring);

  OK(MPIX_Graph_begin(&queue));
  OK(MPIX_Enqueue_host_function(&queue, count_call, &calls));
  OK(MPIX_Graph_end(&queue, &inner));
  OK(MPIX_Graph_begin(&queue));
  OK(MPIX_Enqueue_graph(&queue, inner, 3));
  OK(MPIX_Graph_end(&queue, &outer));
  OK(MPIX_Graph_free(&inner));
  FAILS(MPIX_Enqueue_graph(&queue, outer, -1), MPI_ERR_COUNT, "-1 times");
  OK(MPIX_Enqueue_graph(&queue, outer, 5));
  OK(MPIX_Graph_free(&outer));
  OK(MPI_Queue_fence(&queue));
  EXPECT(calls == 15);
}

CASE(enqueueing_waits_for_room) {
  int calls = 0;
  for (int time = 0; time < 70000; ++time) {
    EXPECT(MPIX_Enqueue_host_function(&queue, count_call, &calls) == MPI_SUCCESS);
  }
  OK(MPI_Queue_fence(&queue));
  EXPECT(calls == 70000);
}

CASE(a_host_function_fails_its_queue) {
  int calls = 0;
  OK(MPIX_Enqueue_host_function(&queue, return_seven, NULL));
  OK(MPIX_Enqueue_host_function(&queue, count_call, &calls));
  FAILS(MPI_Queue_fence(&queue), MPI_ERR_OTHER, "a host function returned 7");
  FAILS(MPIX_Enqueue_wait_started(&queue), MPI_ERR_OTHER, "can only be freed");
  EXPECT(calls == 0);
}

CASE(a_stuck_wait_times_out) {
  int incoming;
  MPI_Request ring[2];
  MPI_Queue hasty;
  ring_init(&incoming, &rank, 1, 8, MPI_COMM_SELF, ring);
  OK(MPI_Matchall(2, ring));
  setenv("MPISTREAM_TIMEOUT", "0.05", 1);
  OK(MPI_Queue_init(&hasty, MPI_QUEUE_TYPE_HOST, NULL));
  unsetenv("MPISTREAM_TIMEOUT");
  OK(MPI_Enqueue_start(&hasty, ring));
  OK(MPI_Enqueue_wait(&hasty, ring, MPI_STATUS_IGNORE));
  FAILS(MPI_Queue_free(&hasty), MPI_ERR_OTHER, "tag 8");
  EXPECT(hasty == MPI_QUEUE_NULL);
  free_all(2, ring);
}

static MPI_Comm handled_comm;
static int handled_code;

static void note_error(MPI_Comm* comm, int* code, ...) {
  handled_comm = *comm;
  handled_code = *code;
}

CASE(errors_go_to_the_handler_of_the_requests_communicator) {
  int incoming;
  MPI_Comm comm;
  MPI_Errhandler handler;
  MPI_Request ring[2];
  MPI_Comm_dup(MPI_COMM_SELF, &comm);
  MPI_Comm_create_errhandler(note_error, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
  ring_init(&incoming, &rank, 1, 0, comm, ring);
  const int code = MPI_Enqueue_start(&queue, ring);
  EXPECT(code != MPI_SUCCESS && code == handled_code && handled_comm == comm);

  OK(MPI_Matchall(2, ring));
  run(2, ring);
  OK(MPIX_Enqueue_host_function(&queue, return_seven, NULL));
  MPI_Queue_fence(&queue);
  FAILS(handled_code, MPI_ERR_OTHER, "MPI_Queue_fence: a host function returned 7");

  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  MPI_Comm_free(&comm);
  FAILS(MPI_Start(ring), MPI_ERR_REQUEST, "MPI_Enqueue_start");
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Errhandler_free(&handler);
  free_all(2, ring);
}
