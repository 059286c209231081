/* An ordinary halo loop on persistent requests. halo_after.c is its port. */
#include "heat.h"

int main(int argc, char** argv) {
  Field field;
  MPI_Request halo[4];
  MPI_Status statuses[4];
  MPI_Init(&argc, &argv);
  set_up(&field, halo);

  for (int step = 0; step < kSteps; ++step) {
    MPI_Startall(4, halo);
    MPI_Waitall(4, halo, statuses);
    smooth(&field);
  }

  report(&field);
  for (int index = 0; index < 4; ++index) MPI_Request_free(&halo[index]);
  return MPI_Finalize();
}
