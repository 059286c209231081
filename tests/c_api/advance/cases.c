/* Uses <stream-triggering.h> as MPI Advance's programs do. It is C, and also C++.
 * Arguments: a kind of memory, then queue types. Prints a line for each queue type. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <stream-triggering.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) check(condition, __LINE__, #condition)
#define WORLD MPI_COMM_WORLD

enum { WORDS = 100 };

static int rank, ranks, next, previous, errors;
static char last_error[MPI_MAX_ERROR_STRING];
static MPI_Info memory;
static MPIS_Queue_type type;
static int *outgoing, *incoming;
static void* streams[2];
static int (*gpu_copy)(void*, const void*, size_t, int);

static void check(int holds, int line, const char* text) {
  if (holds) return;
  fprintf(stderr, "rank %d, line %d: %s\nlast error: %s\n", rank, line, text, last_error);
  MPI_Abort(WORLD, 1);
}

static void note_error(MPI_Comm* comm, int* code, ...) {
  int length;
  (void)comm;
  MPI_Error_string(*code, last_error, &length);
  ++errors;
}

/* Whether the handler has had exactly one error since the last call, with this in its text. */
static int was_told(const char* text) { return errors-- == 1 && strstr(last_error, text) != NULL; }

#define DRIVER(name, ...) ((int (*)(__VA_ARGS__))dlsym(driver, name))

static void open_gpu(int is_cuda) {
  void *driver = dlopen(is_cuda ? "libcuda.so.1" : "libamdhip64.so", RTLD_NOW), *context;
  CHECK(driver != NULL);
  if (is_cuda) {
    DRIVER("cuInit", unsigned)(0);
    DRIVER("cuDevicePrimaryCtxRetain", void**, int)(&context, 0);
    DRIVER("cuCtxSetCurrent", void*)(context);
  }
  for (int i = 0; i < 2; ++i) {
    DRIVER(is_cuda ? "cuStreamCreate" : "hipStreamCreateWithFlags", void**, int)(&streams[i], 1);
  }
  gpu_copy = DRIVER(is_cuda ? "cuMemcpy" : "hipMemcpy", void*, const void*, size_t, int);
}

static void copy(int* to, const int* from) {
  enum { ANY_DIRECTION = 4 };
  if (gpu_copy == NULL) memcpy(to, from, WORDS * sizeof *to);
  if (gpu_copy != NULL) CHECK(gpu_copy(to, from, WORDS * sizeof *to, ANY_DIRECTION) == 0);
}

static void fill(int* buffer, int first) {
  int words[WORDS];
  for (int i = 0; i < WORDS; ++i) words[i] = first + i;
  copy(buffer, words);
}

static int holds(const int* buffer, int first, int step) {
  int words[WORDS], wrong = 0;
  copy(words, buffer);
  for (int i = 0; i < WORDS; ++i) wrong += words[i] != first + i * step;
  return wrong == 0;
}

static int is_matched(MPIS_Request request) {
  int flag = -1;
  MPIS_Is_matched(&request, &flag);
  return flag;
}

static void run(MPIS_Queue queue, int count, MPIS_Request* requests) {
  CHECK(MPIS_Enqueue_startall(queue, count, requests) == MPIS_SUCCESS);
  CHECK(MPIS_Enqueue_waitall(queue) == MPIS_SUCCESS);
  CHECK(MPIS_Queue_wait(queue) == MPIS_SUCCESS);
}

static void make_ring(MPIS_Request* pair) {
  MPIS_Send_init(outgoing, WORDS, MPI_INT, next, 0, WORLD, memory, &pair[0]);
  MPIS_Recv_init(incoming, WORDS, MPI_INT, previous, 0, WORLD, MPI_INFO_NULL, &pair[1]);
}

static void use_ring(MPIS_Queue queue, MPIS_Request* pair) {
  static int round;
  for (int i = 0; i < 3; ++i) {
    fill(outgoing, 1000 * ++round + rank);
    run(queue, 2, pair);
    CHECK(holds(incoming, 1000 * round + previous, 1));
  }
  MPIS_Request_freeall(2, pair);
  CHECK(pair[0] == MPIS_REQUEST_NULL && pair[1] == MPIS_REQUEST_NULL);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* The barrier comes first, before the queue has seen where the data is. It is never freed. */
static void collectives(MPIS_Queue queue) {
  MPIS_Request barrier, sum;
  MPIS_Barrier_init(WORLD, MPI_INFO_NULL, &barrier);
  MPIS_Allreduce_init(outgoing, incoming, WORDS, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &sum);
  MPIS_Queue_match(queue, &barrier, MPI_STATUS_IGNORE);
  MPIS_Match(&sum, MPI_STATUS_IGNORE);
  fill(outgoing, rank);
  run(queue, 1, &barrier);
  run(queue, 1, &sum);
  CHECK(holds(incoming, ranks * (ranks - 1) / 2, ranks));
  MPIS_Request_free(&sum);

  if (rank == 0) usleep(20000);
  double entered = now();
  run(queue, 1, &barrier);
  const double left = now();
  MPI_Bcast(&entered, 1, MPI_DOUBLE, 0, WORLD);
  CHECK(left >= entered);
}

static void sends_matched_first(MPIS_Queue queue) {
  MPIS_Request pair[2];
  make_ring(pair);
  for (int i = 0; i < 2; ++i) {
    CHECK(MPIS_Match(&pair[i], MPI_STATUS_IGNORE) == MPIS_SUCCESS && is_matched(pair[i]));
  }
  use_ring(queue, pair);
}

static void nonblocking_match(MPIS_Queue queue) {
  MPIS_Request pair[2], matches[3] = {MPIS_REQUEST_NULL, MPIS_REQUEST_NULL, MPIS_REQUEST_NULL};
  make_ring(pair);
  MPIS_Imatch(&pair[0], &matches[0]);
  CHECK(!is_matched(pair[0]) && !is_matched(pair[1]));
  MPI_Barrier(WORLD);
  MPIS_Imatch(&pair[1], &matches[2]);
  CHECK(MPIS_Waitall(3, matches, MPI_STATUSES_IGNORE) == MPIS_SUCCESS);
  CHECK(matches[0] == MPIS_REQUEST_NULL && matches[2] == MPIS_REQUEST_NULL);
  CHECK(is_matched(pair[0]) && is_matched(pair[1]));
  use_ring(queue, pair);
}

/* A ready send finishes before its receive starts, here on a second queue. */
static void ready_send_and_two_queues(MPIS_Queue queue) {
  MPIS_Queue other;
  MPIS_Request three[3] = {MPIS_REQUEST_NULL, MPIS_REQUEST_NULL, MPIS_REQUEST_NULL};
  CHECK(MPIS_Queue_init(&other, type, &streams[1]) == MPIS_SUCCESS);
  MPIS_Rsend_init(outgoing, WORDS, MPI_INT, next, 7, WORLD, memory, &three[0]);
  MPIS_Recv_init(incoming, WORDS, MPI_INT, previous, 7, WORLD, memory, &three[2]);
  MPIS_Matchall(3, three, MPI_STATUSES_IGNORE);
  fill(outgoing, -rank);
  run(other, 0, NULL);
  run(queue, 2, three);
  MPI_Barrier(WORLD);
  run(other, 2, three + 1);
  CHECK(holds(incoming, -previous, 1));
  MPIS_Queue_free(&other);
  CHECK(other == MPIS_QUEUE_NULL);
  MPIS_Request_freeall(3, three);
}

static void misuse(MPIS_Queue queue) {
  MPIS_Request pair[2], match;
  MPIS_Queue none;
  MPI_Info info;
  void* base;
  make_ring(pair);
  CHECK(MPIS_Enqueue_start(queue, pair) == MPIS_INVALID_REQUEST_STATE && was_told("not matched"));
  CHECK(MPIS_Wait(pair, MPI_STATUS_IGNORE) == MPIS_UNSUPPORTED_BEHAVIOR && was_told("Queue_wait"));
  MPIS_Imatch(pair, &match);
  CHECK(MPIS_Enqueue_start(queue, &match) == MPIS_INVALID_REQUEST_STATE && was_told("its match"));
  MPIS_Request_free(&match);
  CHECK(MPIS_Matchall(2, pair, NULL) == MPIS_INVALID_REQUEST_STATE && was_told("matched before"));
  MPIS_Match(&pair[1], MPI_STATUS_IGNORE);
  CHECK(MPIS_Queue_wait(MPIS_QUEUE_NULL) > 0 && was_told("MPIS_QUEUE_NULL"));
  CHECK(MPIS_Queue_init(&none, (MPIS_Queue_type)1, NULL) > 0 && was_told("THREAD"));
  CHECK(MPIS_Queue_init(&none, CXI, NULL) > 0 && was_told("stream") && none == MPIS_QUEUE_NULL);
  CHECK(MPIS_Alloc_mem(8, MPI_INFO_NULL, &base) > 0 && was_told("mpi_memory_alloc_kinds"));
  MPI_Info_create(&info);
  MPI_Info_set(info, "mpi_memory_alloc_kinds", "rocm:managed");
  CHECK(MPIS_Alloc_mem(8, info, &base) > 0 && was_told("not rocm:managed"));
  MPI_Info_free(&info);
  use_ring(queue, pair);

  /* A receive that is too short. The match reports it, or else the start, if the peer was late. */
  MPIS_Send_init(outgoing, 2, MPI_INT, next, 9, WORLD, memory, &pair[0]);
  MPIS_Recv_init(incoming, 1, MPI_INT, previous, 9, WORLD, memory, &pair[1]);
  CHECK(MPIS_Matchall(2, pair, NULL) > 0 || MPIS_Enqueue_startall(queue, 2, pair) > 0);
  CHECK(errors > 0 && strstr(last_error, "tag 9") != NULL);
  errors = 0;
  MPIS_Request_freeall(2, pair);
}

int main(int argc, char** argv) {
  MPI_Errhandler handler;
  MPI_Init(&argc, &argv);
  MPIS_Hello_world();
  MPI_Comm_create_errhandler(note_error, &handler);
  MPI_Comm_set_errhandler(WORLD, handler);
  MPI_Errhandler_free(&handler);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  next = (rank + 1) % ranks;
  previous = (rank + ranks - 1) % ranks;

  if (strcmp(argv[1], "system") != 0) open_gpu(strcmp(argv[1], "cuda:device") == 0);
  MPI_Info_create(&memory);
  MPI_Info_set(memory, "mpi_memory_alloc_kinds", argv[1]);
  CHECK(MPIS_Alloc_mem(WORDS * sizeof(int), memory, (void**)&outgoing) == MPIS_SUCCESS);
  CHECK(MPIS_Alloc_mem(WORDS * sizeof(int), memory, (void**)&incoming) == MPIS_SUCCESS);

  for (int i = 2; i < argc; ++i) {
    MPIS_Queue queue;
    type = !strcmp(argv[i], "THREAD") ? THREAD : !strcmp(argv[i], "CXI") ? CXI : GPU_MEM_OPS;
    CHECK(MPIS_Queue_init(&queue, type, &streams[0]) == MPIS_SUCCESS);
    collectives(queue);
    sends_matched_first(queue);
    nonblocking_match(queue);
    ready_send_and_two_queues(queue);
    misuse(queue);
    MPIS_Queue_free(&queue);
    CHECK(errors == 0);
    if (rank == 0) printf("%s\n", argv[i]);
  }
  CHECK(MPIS_Free_mem(outgoing) == MPIS_SUCCESS && MPIS_Free_mem(incoming) == MPIS_SUCCESS);
  MPI_Info_free(&memory);
  return MPI_Finalize();
}
