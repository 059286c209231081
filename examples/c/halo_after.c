/* halo_before.c, with its loop in a queue. */
#include <mpistream/mpi_queue.h>

#include "heat.h"

int main(int argc, char** argv) {
  Field field;
  MPI_Request halo[4];
  MPI_Init(&argc, &argv);
  set_up(&field, halo);

  MPI_Queue queue;
  MPI_Queue_init(&queue, MPI_QUEUE_TYPE_HOST, NULL);
  MPI_Matchall(4, halo);
  for (int step = 0; step < kSteps; ++step) {
    MPIX_Enqueue(&queue, 4, halo);
    MPIX_Enqueue_host_function(&queue, smooth, &field);
  }
  MPI_Queue_fence(&queue);
  MPI_Queue_free(&queue);

  report(&field);
  for (int index = 0; index < 4; ++index) MPI_Request_free(&halo[index]);
  return MPI_Finalize();
}
