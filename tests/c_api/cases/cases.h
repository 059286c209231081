/* Each case runs on every rank, for any number of ranks, with errors returned. */
#ifndef CASES_H
#define CASES_H

#include <mpistream/mpi_queue.h>
#include <stdlib.h>
#include <string.h>

extern int rank, size, next, previous; /* the last two are on a ring */
extern MPI_Queue queue;                /* a new host queue for each case */

void add_case(const char* file, const char* name, void (*body)(void));
void expect(int is_true, const char* what, const char* file, int line);
void expect_code(int code, int error_class, const char* words, const char* file, int line);

#define CASE(name)                                                                               \
  static void name(void);                                                                        \
  __attribute__((constructor)) static void add_##name(void) { add_case(__FILE__, #name, name); } \
  static void name(void)

#define EXPECT(condition) expect(!!(condition), #condition, __FILE__, __LINE__)
#define OK(call) expect_code(call, MPI_SUCCESS, "", __FILE__, __LINE__)
#define FAILS(call, error_class, words) expect_code(call, error_class, words, __FILE__, __LINE__)

/* Starts, waits and fences. */
void run(int count, MPI_Request requests[]);
void free_all(int count, MPI_Request requests[]);

/* A receive from the previous rank of `comm`, then a send to the next. */
void ring_init(int* incoming, const int* outgoing, int count, int tag, MPI_Comm comm,
               MPI_Request requests[2]);

/* A barrier that yields the core, as ranks outnumber cores and MPICH spins. */
void meet(void);
void await(MPI_Request* request); /* MPI_Wait, yielding likewise */

/* A case that calls this runs on the GPU double if VENDOR is set, and otherwise on the host. */
void use_row_device(void);
int row_queue_type(void);
/* Returns a copy of the array on that GPU, or the array itself. */
void* mirror(void* array, size_t bytes);
void free_mirror(void* mirror);
void copy(void* to, const void* from, size_t bytes);

#endif
