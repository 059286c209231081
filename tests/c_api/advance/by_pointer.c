/* Without position-independent code, the program's own stub stands for such a function. */
#include <mpistream/mpi_queue.h>
#include <stdio.h>

int main(int argc, char** argv) {
  int (*volatile wait)(MPI_Request*, MPI_Status*) = MPI_Wait;
  int sent = 1, received = 0, is_matched = 0;
  MPI_Request requests[2], match;
  MPI_Init(&argc, &argv);
  MPI_Send_init(&sent, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Recv_init(&received, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &requests[1]);
  MPI_Imatchall(2, requests, &match);
  wait(&match, MPI_STATUS_IGNORE);
  MPI_Is_matched(requests[1], &is_matched);
  puts(is_matched ? "matched" : "not matched");
  for (int index = 0; index < 2; ++index) MPI_Request_free(&requests[index]);
  return MPI_Finalize();
}
