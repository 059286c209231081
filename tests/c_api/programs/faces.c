/* Each rank swaps `faces` messages with its neighbour on a ring, and prints how many writes it
 * gave the NIC. With a second argument, the last rank makes its first match late. With no
 * arguments, the ranks run an all-to-all instead. */
#include <dlfcn.h>
#include <mpistream/mpi_queue.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { kMostFaces = 26 };

static int64_t queued_writes(void) {
  char path[4096];
  snprintf(path, sizeof path, "%s/libcximodel-fi.so", getenv("FI_PROVIDER_PATH"));
  int64_t (*statistic)(const char*);
  *(void**)&statistic = dlsym(dlopen(path, RTLD_NOW), "cxi_model_stat");
  return statistic("queued_writes");
}

static int swap(int faces, int rank, int size) {
  int sent[kMostFaces], received[kMostFaces], wrong = 0;
  const int left = (rank + size - 1) % size;
  MPI_Request requests[2 * kMostFaces];
  MPI_Queue queue;
  for (int face = 0; face < faces; ++face) {
    sent[face] = 100 * rank + face;
    MPI_Send_init(&sent[face], 1, MPI_INT, (rank + 1) % size, face, MPI_COMM_WORLD,
                  &requests[2 * face]);
    MPI_Recv_init(&received[face], 1, MPI_INT, left, face, MPI_COMM_WORLD, &requests[2 * face + 1]);
  }
  MPI_Matchall(2 * faces, requests);
  MPI_Queue_init(&queue, MPI_QUEUE_TYPE_HOST, NULL);
  MPIX_Enqueue(&queue, 2 * faces, requests);
  MPI_Queue_free(&queue);
  for (int face = 0; face < faces; ++face) wrong += received[face] != 100 * left + face;
  for (int index = 0; index < 2 * faces; ++index) MPI_Request_free(&requests[index]);
  return wrong;
}

static int swap_with_all(int rank, int size) {
  int blocks[size], wrong = 0;
  MPI_Request request;
  MPI_Queue queue;
  for (int peer = 0; peer < size; ++peer) blocks[peer] = 100 * rank + peer;
  MPI_Alltoall_init(MPI_IN_PLACE, 0, MPI_INT, blocks, 1, MPI_INT, MPI_COMM_WORLD, MPI_INFO_NULL,
                    &request);
  MPI_Match(&request);
  MPI_Queue_init(&queue, MPI_QUEUE_TYPE_HOST, NULL);
  MPIX_Enqueue(&queue, 1, &request);
  MPI_Queue_free(&queue);
  for (int peer = 0; peer < size; ++peer) wrong += blocks[peer] != 100 * peer + rank;
  MPI_Request_free(&request);
  return wrong;
}

int main(int argc, char** argv) {
  int rank, size, wrong = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (argc > 2) {
    if (rank == size - 1) sleep(3);
    wrong += swap(1, rank, size);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  const int64_t before = argc > 2 ? queued_writes() : 0;
  wrong += argc > 1 ? swap(atoi(argv[1]), rank, size) : swap_with_all(rank, size);
  printf("%d\n", (int)(queued_writes() - before));
  MPI_Finalize();
  return wrong;
}
