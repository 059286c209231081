/* All-to-alls, against MPI's own, and what they share with neighbour collectives. */
#include <time.h>

#include "cases.h"

static int* numbered(int length, int seed) {
  int* array = malloc(length * sizeof(int));
  for (int index = 0; index < length; ++index) array[index] = seed * length + index;
  return array;
}

/* With `is_unequal`, the blocks lie in reverse order, and some are empty. */
static void compare(int count, MPI_Datatype send, MPI_Datatype receive, int is_unequal,
                    int is_in_place) {
  const int length = 6 * count * size + 1, bytes = length * sizeof(int);
  int out[size], in[size], places[size], own;
  MPI_Comm comm;
  MPI_Request request, reference;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comm);
  MPI_Comm_rank(comm, &own);
  for (int peer = 0; peer < size; ++peer) {
    out[peer] = count * ((own + (is_in_place ? 1 : 2) * peer + 1) % 3);
    in[peer] = count * ((peer + (is_in_place ? 1 : 2) * own + 1) % 3);
    places[peer] = 2 * count * (size - 1 - peer);
  }
  int *sent = numbered(length, rank), *got = numbered(length, -1 - rank);
  int* expected = numbered(length, -1 - rank);
  int *from = mirror(sent, bytes), *to = mirror(got, bytes);
  if (is_in_place && is_unequal) {
    OK(MPI_Alltoallv_init(MPI_IN_PLACE, NULL, NULL, MPI_DATATYPE_NULL, to, in, places, receive,
                          comm, MPI_INFO_NULL, &request));
  } else if (is_in_place) {
    OK(MPI_Alltoall_init(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, to, count, receive, comm,
                         MPI_INFO_NULL, &request));
  } else if (is_unequal) {
    OK(MPI_Alltoallv_init(from, out, places, send, to, in, places, receive, comm, MPI_INFO_NULL,
                          &request));
  } else {
    OK(MPI_Alltoall_init(from, count, send, to, count, receive, comm, MPI_INFO_NULL, &request));
  }
  OK(MPI_Match(&request));
  for (int step = 0; step < 3; ++step) {
    const void* source = is_in_place ? MPI_IN_PLACE : sent;
    for (int index = 0; index < length; ++index) sent[index] += step;
    copy(from, sent, bytes);
    run(1, &request);
    copy(got, to, bytes);
    OK(is_unequal ? MPI_Ialltoallv(source, out, places, send, expected, in, places, receive, comm,
                                   &reference)
                  : MPI_Ialltoall(source, count, send, expected, count, receive, comm, &reference));
    await(&reference);
    EXPECT(memcmp(got, expected, bytes) == 0);
  }
  free_all(1, &request);
  meet();
  free_mirror(from);
  free_mirror(to);
  free(sent);
  free(got);
  free(expected);
  MPI_Comm_free(&comm);
}

static void compare_forms(int count, MPI_Datatype send, MPI_Datatype receive) {
  for (int form = 0; form < 4; ++form) compare(count, send, receive, form % 2, form / 2);
}

CASE(alltoalls_agree_with_mpi) {
  use_row_device();
  compare(0, MPI_INT, MPI_INT, 0, 0);
  compare_forms(5, MPI_INT, MPI_INT);
  compare_forms(20000, MPI_INT, MPI_INT);
  compare(600000, MPI_INT, MPI_INT, 0, 0); /* longer than a pipe's piece */
}

CASE(an_alltoall_may_change_the_layout) {
  MPI_Datatype swapped, spread;
  use_row_device();
  MPI_Type_create_indexed_block(2, 1, (int[]){2, 0}, MPI_INT, &swapped);
  MPI_Type_vector(2, 1, 2, MPI_INT, &spread);
  MPI_Type_commit(&swapped);
  MPI_Type_commit(&spread);
  compare_forms(3, swapped, spread);
  compare_forms(9000, spread, swapped);
  MPI_Type_free(&swapped);
  MPI_Type_free(&spread);
}

/* With no fence between the starts, a rank that ran ahead would overwrite what is still unread. */
CASE(a_graph_replays_an_alltoall_in_place) {
  int* blocks = numbered(size, rank);
  MPI_Request request;
  MPIX_Graph step;
  use_row_device();
  int* buffer = mirror(blocks, size * sizeof(int));
  OK(MPI_Alltoall_init(MPI_IN_PLACE, 0, MPI_INT, buffer, 1, MPI_INT, MPI_COMM_WORLD, MPI_INFO_NULL,
                       &request));
  OK(MPI_Match(&request));
  meet();
  OK(MPIX_Graph_begin(&queue));
  OK(MPIX_Enqueue(&queue, 1, &request));
  OK(MPIX_Graph_end(&queue, &step));
  OK(MPIX_Enqueue_graph(&queue, step, 21));
  OK(MPIX_Graph_free(&step));
  OK(MPI_Queue_fence(&queue));
  copy(blocks, buffer, size * sizeof(int));
  for (int peer = 0; peer < size; ++peer) EXPECT(blocks[peer] == peer * size + rank);
  free_all(1, &request);
  meet();
  free_mirror(buffer);
  free(blocks);
}

static MPI_Comm ring(void) {
  MPI_Comm comm;
  MPI_Cart_create(MPI_COMM_WORLD, 1, &size, (int[]){1}, 0, &comm);
  return comm;
}

CASE(the_large_count_forms_can_be_matched) {
#if MPI_VERSION >= 4
  const MPI_Datatype types[] = {MPI_INT, MPI_INT};
  const MPI_Aint offsets[] = {0, sizeof(int)};
  const int width = size + 1;
  int sent[width], got[7][width];
  MPI_Count ones[width];
  MPI_Aint places[width];
  for (int index = 0; index < width; ++index) {
    sent[index] = 100 * rank + index;
    ones[index] = 1;
    places[index] = index;
  }
  MPI_Request made[7];
  MPI_Comm comm = ring();
  const MPI_Info info = MPI_INFO_NULL;
  OK(MPI_Neighbor_allgather_init_c(sent, 1, MPI_INT, got[0], 1, MPI_INT, comm, info, &made[0]));
  OK(MPI_Neighbor_allgatherv_init_c(sent, 1, MPI_INT, got[1], ones, places, MPI_INT, comm, info,
                                    &made[1]));
  OK(MPI_Neighbor_alltoall_init_c(sent, 1, MPI_INT, got[2], 1, MPI_INT, comm, info, &made[2]));
  OK(MPI_Neighbor_alltoallv_init_c(sent, ones, places, MPI_INT, got[3], ones, places, MPI_INT, comm,
                                   info, &made[3]));
  OK(MPI_Neighbor_alltoallw_init_c(sent, ones, offsets, types, got[4], ones, offsets, types, comm,
                                   info, &made[4]));
  OK(MPI_Alltoall_init_c(sent, 1, MPI_INT, got[5], 1, MPI_INT, comm, info, &made[5]));
  OK(MPI_Alltoallv_init_c(sent, ones, places, MPI_INT, got[6], ones, places, MPI_INT, comm, info,
                          &made[6]));
  OK(MPI_Matchall(7, made));
  run(7, made);
  for (int call = 0; call < 5; ++call) {
    EXPECT(got[call][0] == 100 * previous + (call >= 2) && got[call][1] == 100 * next);
  }
  for (int peer = 0; peer < size; ++peer) {
    EXPECT(got[5][peer] == 100 * peer + rank && got[6][peer] == got[5][peer]);
  }
  free_all(7, made);
  MPI_Comm_free(&comm);
#endif
}

static void fails_to_match(MPI_Request* request, int error_class, const char* words) {
  /* By then its neighbours may have failed with their other neighbours. */
  if (rank == 2) nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
  FAILS(MPI_Match(request), error_class, words);
  meet();
  free_all(1, request);
}

CASE(blocks_that_do_not_fit_fail_the_match) {
  int sent[2 * size + 2], got[2 * size + 2];
  const int count = rank == 0 ? 2 : 1, places[] = {0, 1};
  MPI_Request request;
  MPI_Comm comm = ring();
  OK(MPI_Neighbor_alltoallv_init(sent, (int[]){1, 1}, places, MPI_INT, got, (int[]){0, 0}, places,
                                 MPI_INT, comm, MPI_INFO_NULL, &request));
  fails_to_match(&request, MPI_ERR_NOT_SAME, "is larger than");
  OK(MPI_Neighbor_allgather_init(sent, 1, MPI_INT, got, 1, MPI_FLOAT, comm, MPI_INFO_NULL,
                                 &request));
  fails_to_match(&request, MPI_ERR_NOT_SAME, "differs in dtype");
  if (size > 1) {
    OK(MPI_Alltoall_init(sent, count, MPI_INT, got, count, MPI_INT, comm, MPI_INFO_NULL, &request));
    fails_to_match(&request, MPI_ERR_NOT_SAME, "rank 0 has an all-to-all with blocks of 8 bytes");
  }
  OK(MPI_Neighbor_allgather_init(sent, 1, rank == 0 ? MPI_SHORT_INT : MPI_INT, got, 1, MPI_INT,
                                 comm, MPI_INFO_NULL, &request));
  fails_to_match(&request, rank == 0 ? MPI_ERR_TYPE : MPI_ERR_NOT_SAME, "MPI_SHORT_INT");
  MPI_Comm_free(&comm);
}

CASE(an_exchange_that_is_never_matched_is_mpis) {
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
  int got[2];
  MPI_Request request;
  MPI_Comm comm = ring();
  OK(MPI_Neighbor_allgather_init(&rank, 1, MPI_INT, got, 1, MPI_INT, comm, MPI_INFO_NULL,
                                 &request));
  OK(MPI_Start(&request));
  await(&request);
  EXPECT(got[0] == previous && got[1] == next);
  free_all(1, &request);
  MPI_Comm_free(&comm);
#endif
}
