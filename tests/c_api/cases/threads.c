#include <pthread.h>

#include "cases.h"

enum { kThreads = 3 };

typedef struct {
  MPI_Comm parent;
  int number;
} Worker;

static void* work(void* argument) {
  const Worker* worker = argument;
  MPI_Queue own;
  MPI_Comm comm;
  OK(MPI_Comm_dup(worker->parent, &comm));
  OK(MPI_Queue_init(&own, MPI_QUEUE_TYPE_HOST, NULL));
  for (int step = 0; step < 10; ++step) {
    int incoming = -1, outgoing = 1000 * worker->number + 10 * step + rank;
    MPI_Request ring[2], match;
    ring_init(&incoming, &outgoing, 1, 0, comm, ring);
    OK(MPI_Imatchall(2, ring, &match));
    OK(MPI_Wait(&match, MPI_STATUS_IGNORE));
    OK(MPI_Enqueue_startall(&own, 2, ring));
    OK(MPIX_Enqueue_wait_started(&own));
    OK(MPI_Queue_fence(&own));
    EXPECT(incoming == outgoing - rank + previous);
    free_all(2, ring);
  }
  OK(MPI_Queue_free(&own));
  OK(MPI_Comm_free(&comm));
  return NULL;
}

CASE(threads_match_and_enqueue_at_once) {
  pthread_t threads[kThreads];
  Worker workers[kThreads];
  for (int number = 0; number < kThreads; ++number) {
    workers[number].number = number;
    MPI_Comm_dup(MPI_COMM_WORLD, &workers[number].parent);
  }
  for (int number = 0; number < kThreads; ++number) {
    pthread_create(&threads[number], NULL, work, &workers[number]);
  }
  for (int number = 0; number < kThreads; ++number) pthread_join(threads[number], NULL);
  for (int number = 0; number < kThreads; ++number) MPI_Comm_free(&workers[number].parent);
}

static int fence_own_queue(void* code) {
  *(int*)code = MPI_Queue_fence(&queue);
  return 0;
}

CASE(a_host_function_that_calls_us_is_refused) {
  int code = MPI_SUCCESS;
  OK(MPIX_Enqueue_host_function(&queue, fence_own_queue, &code));
  OK(MPI_Queue_fence(&queue));
  FAILS(code, MPI_ERR_ARG, "may not call mpistream");
}
