/* Forks, early exits and suspension. The argument names the scene. */
#include <mpistream/mpi_queue.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                          \
  do {                                                            \
    if (!(condition)) {                                           \
      fprintf(stderr, "line %d: not %s\n", __LINE__, #condition); \
      _exit(9);                                                   \
    }                                                             \
  } while (0)

enum { kCount = 100000 };

static int rank;

static void finalize(void) { MPI_Finalize(); }

static int* filled(int value) {
  int* array = NULL;
  MPIX_Alloc_direct(kCount * sizeof(int), MPI_QUEUE_TYPE_HOST, NULL, &array);
  CHECK(array[0] == 0 && array[kCount - 1] == 0);
  for (int index = 0; index < kCount; ++index) array[index] = value;
  return array;
}

static void run(MPI_Request* request, int times) {
  MPI_Queue queue;
  MPI_Queue_init(&queue, MPI_QUEUE_TYPE_HOST, NULL);
  for (int step = 0; step < times; ++step) MPIX_Enqueue(&queue, 1, request);
  MPI_Queue_free(&queue);
}

static void fork_a_child(void) {
  int *kept = filled(1), *doomed = filled(1), gate[2], status = -1;
  MPI_Request sum;
  MPI_Allreduce_init(MPI_IN_PLACE, kept, kCount, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL,
                     &sum);
  MPI_Match(&sum);
  CHECK(pipe(gate) == 0);
  const pid_t child = fork();
  if (child == 0) {
    CHECK(read(gate[0], &status, 1) == 1);
    CHECK(kept[0] == 1 && doomed[kCount - 1] == 1);
    memset(kept, 9, kCount * sizeof(int));
    MPIX_Free_direct(doomed);
    MPIX_Free_direct(filled(9));
    MPIX_Free_direct(kept);
    exit(0);
  }
  kept[0] = 2;
  MPIX_Free_direct(doomed);
  const int* later = filled(3);
  CHECK(write(gate[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
  run(&sum, 1);
  CHECK(kept[0] == 4 && kept[kCount - 1] == 2 && later[0] == 3);
  MPI_Request_free(&sum);
}

static void match_without_rank_0(void) {
  char message[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Request barrier;
  if (rank == 0) return;
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Barrier_init(MPI_COMM_WORLD, MPI_INFO_NULL, &barrier);
  MPI_Error_string(MPI_Match(&barrier), message, &length);
  printf("%s\n", message);
  MPI_Request_free(&barrier);
}

/* Rank 1 is late three times, and each time stops the job for longer than its time-out. */
static void suspend_in_each_wait(void) {
  int own = getpid(), pids[2];
  char script[200];
  MPI_Request barrier;
  MPI_Allgather(&own, 1, MPI_INT, pids, 1, MPI_INT, MPI_COMM_WORLD);
  snprintf(script, sizeof script,
           "sleep 0.3; kill -STOP %d %d; sleep 2.5; kill -CONT %d %d; sleep 0.1", pids[0], pids[1],
           pids[0], pids[1]);
  MPI_Barrier_init(MPI_COMM_WORLD, MPI_INFO_NULL, &barrier);
  CHECK(rank == 0 || system(script) == 0);
  MPI_Match(&barrier);
  CHECK(rank == 0 || system(script) == 0);
  run(&barrier, 1);
  CHECK(rank == 0 || system(script) == 0);
  run(&barrier, 33000); /* which fills the backlog */
}

int main(int argc, char** argv) {
  const char* scene = argv[1];
  const int leaves = strcmp(scene, "exit") == 0 || strcmp(scene, "abort") == 0;
  MPI_Init(&argc, &argv);
  if (!leaves) atexit(finalize); /* which a forked child inherits */
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (strcmp(scene, "fork") == 0) fork_a_child();
  if (strcmp(scene, "finalize") == 0) match_without_rank_0();
  if (strcmp(scene, "suspend") == 0) suspend_in_each_wait();
  if (!leaves) return 0;
  if (rank == 0 && strcmp(scene, "abort") == 0) MPI_Abort(MPI_COMM_WORLD, 5);
  if (rank == 0 && fork() == 0) sleep(120); /* which must not keep the job alive */
  if (rank == 0) exit(atoi(argv[2]));
  MPI_Barrier(MPI_COMM_WORLD);
}
