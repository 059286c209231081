/* Runs the cases of the files that its arguments name, and prints each that has passed. */
#include <sched.h>
#include <stdio.h>

#include "cases.h"

int rank, size, next, previous;
MPI_Queue queue;

static struct {
  const char *file, *name;
  void (*body)(void);
} cases[128];
static int case_count;

void add_case(const char* file, const char* name, void (*body)(void)) {
  cases[case_count].file = strrchr(file, '/') + 1;
  cases[case_count].name = name;
  cases[case_count++].body = body;
}

void expect(int is_true, const char* what, const char* file, int line) {
  if (is_true) return;
  fprintf(stderr, "%s:%d: on rank %d: %s\n", file, line, rank, what);
  exit(1);
}

void expect_code(int code, int error_class, const char* words, const char* file, int line) {
  char message[MPI_MAX_ERROR_STRING];
  int length, own_class;
  MPI_Error_string(code, message, &length);
  MPI_Error_class(code, &own_class);
  expect(own_class == error_class && strstr(message, words), message, file, line);
}

void run(int count, MPI_Request requests[]) {
  OK(MPI_Enqueue_startall(&queue, count, requests));
  OK(MPI_Enqueue_waitall(&queue, count, requests, MPI_STATUSES_IGNORE));
  OK(MPI_Queue_fence(&queue));
}

void free_all(int count, MPI_Request requests[]) {
  for (int index = 0; index < count; ++index) OK(MPI_Request_free(&requests[index]));
}

void ring_init(int* incoming, const int* outgoing, int count, int tag, MPI_Comm comm,
               MPI_Request requests[2]) {
  int own, all;
  MPI_Comm_rank(comm, &own);
  MPI_Comm_size(comm, &all);
  OK(MPI_Recv_init(incoming, count, MPI_INT, (own + all - 1) % all, tag, comm, &requests[0]));
  OK(MPI_Send_init(outgoing, count, MPI_INT, (own + 1) % all, tag, comm, &requests[1]));
}

void await(MPI_Request* request) {
  for (int is_done = 0; !is_done; sched_yield()) OK(MPI_Test(request, &is_done, MPI_STATUS_IGNORE));
}

void meet(void) {
  MPI_Request request;
  OK(MPI_Ibarrier(MPI_COMM_WORLD, &request));
  await(&request);
}

int main(int argc, char** argv) {
  int provided;
  if (getenv("WITH_THREADS")) {
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  } else {
    MPI_Init(&argc, &argv);
  }
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  next = (rank + 1) % size;
  previous = (rank + size - 1) % size;

  for (int argument = 1; argument < argc; ++argument) {
    for (int index = 0; index < case_count; ++index) {
      if (strcmp(cases[index].file, argv[argument]) != 0) continue;
      OK(MPI_Queue_init(&queue, MPI_QUEUE_TYPE_HOST, NULL));
      cases[index].body();
      OK(MPI_Queue_free(&queue));
      meet();
      if (rank == 0) printf("%s\n", cases[index].name);
    }
  }
  return MPI_Finalize();
}
