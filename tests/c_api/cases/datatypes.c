#include "cases.h"

enum { kLength = 4096, kOrigin = 1024 }; /* negative strides reach back from the origin */

static void fill(int* array, int seed) {
  for (int index = 0; index < kLength; ++index) array[index] = seed * kLength + index;
}

/* MPI itself says what should arrive, by a message from this rank to itself. */
static void compare(int send_count, MPI_Datatype send, int receive_count, MPI_Datatype receive) {
  static int outgoing[kLength], incoming[kLength], expected[kLength];
  MPI_Request ring[2];
  fill(outgoing, previous);
  fill(expected, -1);
  OK(MPI_Sendrecv(outgoing + kOrigin, send_count, send, 0, 0, expected + kOrigin, receive_count,
                  receive, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE));
  fill(outgoing, rank);
  fill(incoming, -1);
  MPI_Send_init(outgoing + kOrigin, send_count, send, next, 0, MPI_COMM_WORLD, &ring[0]);
  MPI_Recv_init(incoming + kOrigin, receive_count, receive, previous, 0, MPI_COMM_WORLD, &ring[1]);
  OK(MPI_Matchall(2, ring));
  run(2, ring);
  EXPECT(memcmp(incoming, expected, sizeof incoming) == 0);
  free_all(2, ring);
}

/* Against plain ints, so that an order that is wrong at both ends cannot cancel out. */
static void compare_both_ways(MPI_Datatype type) {
  int bytes;
  MPI_Type_commit(&type);
  MPI_Type_size(type, &bytes);
  const int count = bytes / sizeof(int);
  compare(2, type, 2 * count, MPI_INT);
  compare(2 * count - 1, MPI_INT, 2, type);
  MPI_Type_free(&type);
}

CASE(strided_datatypes_travel_in_mpis_order) {
  const int sizes[] = {4, 5, 6}, subsizes[] = {2, 3, 4}, starts[] = {1, 2, 0};
  MPI_Datatype type, inner, middle;
  MPI_Type_contiguous(7, MPI_INT, &type);
  compare_both_ways(type);
  MPI_Type_vector(5, 2, 9, MPI_INT, &type);
  compare_both_ways(type);
  MPI_Type_vector(5, 2, -9, MPI_INT, &type);
  compare_both_ways(type);
  MPI_Type_create_subarray(3, sizes, subsizes, starts, MPI_ORDER_C, MPI_INT, &type);
  compare_both_ways(type);
  MPI_Type_create_subarray(3, sizes, subsizes, starts, MPI_ORDER_FORTRAN, MPI_INT, &type);
  compare_both_ways(type);

  MPI_Type_create_subarray(2, sizes, subsizes, starts, MPI_ORDER_FORTRAN, MPI_INT, &inner);
  MPI_Type_create_hvector(3, 2, 200, inner, &middle);
  MPI_Type_free(&inner);
  MPI_Type_dup(middle, &inner);
  MPI_Type_contiguous(2, inner, &type);
  compare_both_ways(type);
  MPI_Type_free(&inner);
  MPI_Type_free(&middle);

#if MPI_VERSION >= 4
  const MPI_Count large[] = {4, 5, 2, 3, 1, 2};
  MPI_Type_vector_c(3, 2, 4, MPI_INT, &inner);
  MPI_Type_create_subarray_c(2, large, large + 2, large + 4, MPI_ORDER_C, inner, &type);
  compare_both_ways(type);
  MPI_Type_free(&inner);
#endif
}

CASE(indexed_and_resized_datatypes_travel_in_mpis_order) {
  MPI_Datatype type, column;
  MPI_Type_indexed(4, (int[]){2, 0, 150, 1}, (int[]){7, 1, 20, -3}, MPI_INT, &type);
  compare_both_ways(type);
  MPI_Type_vector(4, 1, 3, MPI_INT, &column);
  MPI_Type_create_resized(column, 0, sizeof(int), &type); /* the items interleave */
  compare_both_ways(type);
  MPI_Type_create_resized(column, 0, -(MPI_Aint)sizeof(int), &type);
  compare_both_ways(type);
  MPI_Type_free(&column);
}

CASE(pair_types_travel_whole) {
  compare(3, MPI_DOUBLE_INT, 3, MPI_DOUBLE_INT);
  compare(3, MPI_2INT, 6, MPI_INT);
}

CASE(a_datatype_may_be_freed_before_the_match) {
  const int outgoing[4] = {rank, -1, -1, rank + 1};
  int incoming[2];
  MPI_Datatype ends;
  MPI_Request ring[2];
  MPI_Type_vector(2, 1, 3, MPI_INT, &ends);
  MPI_Type_commit(&ends);
#if MPI_VERSION >= 4
  MPI_Send_init_c(outgoing, 1, ends, next, 0, MPI_COMM_WORLD, &ring[0]);
  MPI_Recv_init_c(incoming, 2, MPI_INT, previous, 0, MPI_COMM_WORLD, &ring[1]);
#else
  MPI_Send_init(outgoing, 1, ends, next, 0, MPI_COMM_WORLD, &ring[0]);
  MPI_Recv_init(incoming, 2, MPI_INT, previous, 0, MPI_COMM_WORLD, &ring[1]);
#endif
  MPI_Type_free(&ends);
  OK(MPI_Matchall(2, ring));
  run(2, ring);
  EXPECT(incoming[0] == previous && incoming[1] == previous + 1);
  free_all(2, ring);
}

/* The request must still work through MPI. */
static void refuse(void* buffer, MPI_Datatype type, const char* name) {
  char incoming[64];
  MPI_Request request;
  MPI_Type_commit(&type);
  OK(MPI_Send_init(buffer, 1, type, 0, 0, MPI_COMM_SELF, &request));
  FAILS(MPI_Match(&request), MPI_ERR_TYPE, name);
  OK(MPI_Start(&request));
  OK(MPI_Recv(incoming, sizeof incoming, MPI_PACKED, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  free_all(1, &request);
}

CASE(other_datatypes_are_refused_by_name) {
  int data[16] = {0};
  const int length = 4, one = 1, block = MPI_DISTRIBUTE_BLOCK, any = MPI_DISTRIBUTE_DFLT_DARG;
  MPI_Datatype types[2];
  MPI_Type_create_darray(1, 0, 1, &length, &block, &any, &one, MPI_ORDER_C, MPI_INT, &types[0]);
  MPI_Type_vector(2, 1, 2, types[0], &types[1]);
  refuse(data, types[0], "MPI_Type_create_darray");
  refuse(data, types[1], "MPI_Type_create_darray");
  refuse(data, MPI_SHORT_INT, "MPI_SHORT_INT");
  for (int index = 0; index < 2; ++index) MPI_Type_free(&types[index]);
}
