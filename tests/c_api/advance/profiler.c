/* Like Darshan, it wraps both names of MPI_Init. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int PMPI_Init(int* argc, char*** argv) {
  int (*next)(int*, char***);
  *(void**)&next = dlsym(RTLD_NEXT, "PMPI_Init");
  puts("profiled");
  return next(argc, argv);
}

int MPI_Init(int* argc, char*** argv) { return PMPI_Init(argc, argv); }
