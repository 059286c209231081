/* What halo_before.c and halo_after.c share: heat on a torus, with each rank's columns side by
 * side. A column is strided, so the halos travel as a vector datatype. */
#ifndef HEAT_H
#define HEAT_H

#include <mpi.h>
#include <stdio.h>

enum { kRows = 32, kColumns = 16, kSteps = 100 };

typedef struct {
  double cells[kRows][kColumns + 2]; /* with a ghost column on each side */
} Field;

static void set_up(Field* field, MPI_Request halo[4]) {
  int rank = 0, size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  *field = (Field){0};
  field->cells[rank % kRows][1] = 1000 * (rank + 1);

  const int left = (rank + size - 1) % size, right = (rank + 1) % size;
  double* top = field->cells[0];
  MPI_Datatype column;
  MPI_Type_vector(kRows, 1, kColumns + 2, MPI_DOUBLE, &column);
  MPI_Type_commit(&column);
  MPI_Recv_init(top, 1, column, left, 0, MPI_COMM_WORLD, &halo[0]);
  MPI_Recv_init(top + kColumns + 1, 1, column, right, 1, MPI_COMM_WORLD, &halo[1]);
  MPI_Send_init(top + kColumns, 1, column, right, 0, MPI_COMM_WORLD, &halo[2]);
  MPI_Send_init(top + 1, 1, column, left, 1, MPI_COMM_WORLD, &halo[3]);
  MPI_Type_free(&column);
}

static int smooth(void* argument) {
  Field* field = argument;
  const Field old = *field;
  for (int row = 0; row < kRows; ++row) {
    const double* above = old.cells[(row + kRows - 1) % kRows];
    const double* below = old.cells[(row + 1) % kRows];
    const double* level = old.cells[row];
    for (int at = 1; at <= kColumns; ++at) {
      field->cells[row][at] =
          (above[at] + below[at] + level[at - 1] + level[at] + level[at + 1]) / 5;
    }
  }
  return 0;
}

static void report(const Field* field) {
  int rank = 0;
  double heat = 0, total = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int row = 0; row < kRows; ++row) {
    for (int at = 1; at <= kColumns; ++at) heat += field->cells[row][at];
  }
  MPI_Reduce(&heat, &total, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("total heat %.3f, of which rank 0 has %.17g\n", total, heat);
}

#endif
