/* Plain MPI, on one rank. It must print the same whether or not it is linked with us. */
#include <dirent.h>
#include <mpi.h>
#include <stdio.h>

enum { kCommunicators = 2000 }; /* MPICH has room for 2,048 */

static int count_threads(void) {
  int count = 0;
  DIR* tasks = opendir("/proc/self/task");
  while (readdir(tasks) != NULL) ++count;
  closedir(tasks);
  return count;
}

int main(int argc, char** argv) {
  static MPI_Comm comms[kCommunicators];
  int level, count, outgoing[3] = {1, 2, 3}, incoming[4] = {0};
  MPI_Request requests[2];
  MPI_Status statuses[2];
  MPI_Init(&argc, &argv);
  for (int index = 0; index < kCommunicators; ++index) MPI_Comm_dup(MPI_COMM_WORLD, &comms[index]);

  MPI_Recv_init(incoming, 4, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[7], &requests[0]);
  MPI_Send_init(outgoing, 3, MPI_INT, 0, 9, comms[7], &requests[1]);
  MPI_Startall(2, requests);
  MPI_Waitall(2, requests, statuses);
  MPI_Get_count(statuses, MPI_INT, &count);
  MPI_Query_thread(&level);
  printf("got %d of %d with tag %d\n", incoming[2], count, statuses[0].MPI_TAG);
  printf("thread level %d, with %d tasks\n", level, count_threads());

  for (int index = 0; index < 2; ++index) MPI_Request_free(&requests[index]);
  for (int index = 0; index < kCommunicators; ++index) MPI_Comm_free(&comms[index]);
  return MPI_Finalize();
}
