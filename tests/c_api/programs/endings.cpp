// Two ranks exchange a number, and the job ends in the way that the argument names.
#include <mpistream/mpi_queue.h>

#include <cstdio>
#include <cstring>
#include <stdexcept>

struct Callback {
  MPI_Queue* queue;
  const int* incoming;
  const char* name;
};

// Registers it as libraries do, which free the key at once.
int at_finalize(Callback* callback, bool frees_key) {
  const auto run = [](MPI_Comm, int, void* value, void*) -> int {
    const Callback& own = *static_cast<Callback*>(value);
    const int code = MPI_Queue_fence(own.queue);
    std::printf("%s has %d\n", own.name, *own.incoming);
    return code;
  };
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, run, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, callback);
  if (frees_key) MPI_Comm_free_keyval(&key);
  return key;
}

int main(int argc, char** argv) {
  const auto is = [&](const char* ending) { return std::strcmp(argv[1], ending) == 0; };
  (is("unseen_init") ? PMPI_Init : MPI_Init)(&argc, &argv);
  int rank = 0;
  int incoming = -1;
  MPI_Request pair[2];
  MPI_Queue queue;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Recv_init(&incoming, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, &pair[0]);
  MPI_Send_init(&rank, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, &pair[1]);

  if (!is("fatal_exception")) MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  if (const int code = MPI_Matchall(2, pair)) {
    char message[MPI_MAX_ERROR_STRING];
    int length = 0;
    MPI_Error_string(code, message, &length);
    std::printf("%s\n", message);
    return MPI_Finalize();
  }

  MPI_Queue_init(&queue, MPI_QUEUE_TYPE_HOST, nullptr);
  if ((is("exception") || is("fatal_exception")) && rank == 0) {
    const auto fail = [](void*) -> int { throw std::runtime_error("out of cheese"); };
    MPIX_Enqueue_host_function(&queue, fail, nullptr);
  }
  MPI_Enqueue_startall(&queue, 2, pair);
  MPI_Enqueue_wait(&queue, &pair[0], MPI_STATUS_IGNORE);
  Callback callbacks[] = {
      {&queue, &incoming, "older"}, {&queue, &incoming, "deleted"}, {&queue, &incoming, "newer"}};
  if (is("callbacks") && rank == 0) {
    at_finalize(&callbacks[0], true);
    const int key = at_finalize(&callbacks[1], false);
    at_finalize(&callbacks[2], false);
    MPI_Comm_delete_attr(MPI_COMM_SELF, key);
  }
  MPI_Finalize();  // with work queued, a send that has no wait, and nothing freed
  std::printf("%s\n", incoming == 1 - rank && MPI_Queue_free(&queue) == 0 ? "drained" : "lost");
}
