#include <stdint.h>
#include <unistd.h>

#include "cases.h"

static void allreduce(const void* input, void* output, int count, MPI_Datatype type, MPI_Op op,
                      MPI_Comm comm) {
  MPI_Request request;
  OK(MPI_Allreduce_init(input, output, count, type, op, comm, MPI_INFO_NULL, &request));
  OK(MPI_Match(&request));
  run(1, &request);
  free_all(1, &request);
}

CASE(allreduce_sums_any_length_again_and_in_place) {
  const int counts[] = {0, 1, 1001, 70001};
  for (int index = 0; index < 4; ++index) {
    const int count = counts[index];
    int64_t *input = calloc(count + 1, 8), *output;
    MPI_Request requests[2];
    OK(MPIX_Alloc_direct(8 * count, MPI_QUEUE_TYPE_HOST, NULL, &output));
    OK(MPI_Allreduce_init(input, output, count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL,
                          &requests[0]));
    OK(MPI_Allreduce_init(MPI_IN_PLACE, input, count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD,
                          MPI_INFO_NULL, &requests[1]));
    OK(MPI_Matchall(2, requests));
    for (int64_t step = 1; step <= 3; ++step) {
      for (int cell = 0; cell < count; ++cell) input[cell] = (step * cell + 1) << rank;
      run(1, &requests[0]);
      run(1, &requests[1]);
      for (int cell = 0; cell < count; ++cell) {
        EXPECT(output[cell] == (step * cell + 1) * ((1 << size) - 1));
        EXPECT(input[cell] == output[cell]);
      }
    }
    free_all(2, requests);
    OK(MPIX_Free_direct(output));
    free(input);
  }
}

CASE(allreduce_does_not_overflow_on_the_way) {
  for (int count = 3; count < 100000; count *= 150) {
    float *terms = calloc(count, sizeof(float)), *factors = calloc(count, sizeof(float));
    for (int cell = 0; cell < count && size > 2; ++cell) {
      const int turn = (rank + cell) % size;
      terms[cell] = turn < 2 ? 0x1p127F : (turn == 2 ? -0x1p127F : 0);
      factors[cell] = turn < 2 ? 0x1p100F : (turn == 2 ? 0x1p-90F : 1);
    }
    allreduce(MPI_IN_PLACE, terms, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    allreduce(MPI_IN_PLACE, factors, count, MPI_FLOAT, MPI_PROD, MPI_COMM_WORLD);
    for (int cell = 0; cell < count && size > 2; ++cell) {
      EXPECT(terms[cell] == 0x1p127F && factors[cell] == 0x1p110F);
    }
    free(terms);
    free(factors);
  }
}

CASE(allreduce_has_four_operations_and_the_same_bits_everywhere) {
  const float third = 1.0F / (3 + rank);
  const unsigned char two = 2;
  const short negative = -rank;
  float sum, greatest, least;
  unsigned char product;
  short lowest;
  MPI_Comm reversed;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
  allreduce(&third, &sum, 1, MPI_FLOAT, MPI_SUM, reversed);
  allreduce(&sum, &greatest, 1, MPI_FLOAT, MPI_MAX, reversed);
  allreduce(&sum, &least, 1, MPI_FLOAT, MPI_MIN, MPI_COMM_WORLD);
  allreduce(&two, &product, 1, MPI_UNSIGNED_CHAR, MPI_PROD, reversed);
  allreduce(&negative, &lowest, 1, MPI_SHORT, MPI_MIN, reversed);
  EXPECT(sum >= third && greatest == sum && least == sum);
  EXPECT(product == 1 << size && lowest == 1 - size);
  MPI_Comm_free(&reversed);
}

static int note_arrival(void* unused) {
  (void)unused;
  usleep(20000);
  return symlink("arrived", "latecomer");
}

CASE(a_barrier_holds_every_rank_for_the_last) {
  char target[16];
  MPI_Request barrier;
  OK(MPI_Barrier_init(MPI_COMM_WORLD, MPI_INFO_NULL, &barrier));
  OK(MPI_Match(&barrier));
  for (int late = 0; late < size; ++late) {
    if (rank == late) OK(MPIX_Enqueue_host_function(&queue, note_arrival, NULL));
    run(1, &barrier);
    EXPECT(readlink("latecomer", target, sizeof target) > 0);
    run(1, &barrier);
    if (rank == late) unlink("latecomer");
    run(1, &barrier);
  }
  free_all(1, &barrier);
}

/* The last rank differs from the others. */
static void disagree(int count, MPI_Datatype type, MPI_Op op, int own_class, const char* words) {
  int data[8] = {0};
  const int differs = rank == size - 1;
  MPI_Request request;
  OK(MPI_Allreduce_init(data, data + 4, differs ? count : 2, differs ? type : MPI_INT,
                        differs ? op : MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &request));
  if (size > 1 || own_class != MPI_ERR_NOT_SAME) {
    FAILS(MPI_Match(&request), differs ? own_class : MPI_ERR_NOT_SAME, words);
  }
  free_all(1, &request);
  meet();
}

CASE(a_disagreement_is_an_error_on_every_rank) {
  int sum;
  disagree(3, MPI_INT, MPI_SUM, MPI_ERR_NOT_SAME, "3 x int32");
  disagree(2, MPI_FLOAT, MPI_SUM, MPI_ERR_NOT_SAME, "2 x float32");
  disagree(2, MPI_INT, MPI_MAX, MPI_ERR_NOT_SAME, "MPI_MAX");
  disagree(1, MPI_2INT, MPI_MAXLOC, MPI_ERR_OP, "MPI_MAXLOC cannot be matched");
  disagree(1, MPI_LONG_DOUBLE, MPI_SUM, MPI_ERR_TYPE, "MPI_LONG_DOUBLE cannot be matched");
  allreduce(&size, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  EXPECT(sum == size * size);
}

CASE(allreduce_has_logical_and_bitwise_operations) {
  const int bit = 2 << rank;
  const _Bool is_first = rank == 0;
  int bits;
  _Bool truth;
  allreduce(&bit, &bits, 1, MPI_INT, MPI_BXOR, MPI_COMM_WORLD);
  EXPECT(bits == (2 << size) - 2);
  allreduce(&bit, &bits, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
  EXPECT(bits == 1);
  allreduce(&is_first, &truth, 1, MPI_C_BOOL, MPI_LOR, MPI_COMM_WORLD);
  EXPECT(truth);
}

CASE(a_barrier_does_not_pair_with_an_allreduce) {
  int data = 0;
  MPI_Comm comm;
  MPI_Request request;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  OK(rank == 0 ? MPI_Barrier_init(comm, MPI_INFO_NULL, &request)
               : MPI_Allreduce_init(MPI_IN_PLACE, &data, 1, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL,
                                    &request));
  if (size > 1) FAILS(MPI_Match(&request), MPI_ERR_NOT_SAME, "rank 0 has a barrier, but rank");
  free_all(1, &request);
  OK(MPI_Comm_free(&comm));
}

CASE(a_collective_that_is_never_matched_is_mpis) {
  int bit = 1 << rank, bits = 0;
  MPI_Comm comm;
  MPI_Request request;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  OK(MPI_Allreduce_init(&bit, &bits, 1, MPI_INT, MPI_BOR, comm, MPI_INFO_NULL, &request));
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
  OK(MPI_Start(&request));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  EXPECT(bits == (1 << size) - 1);
#else
  FAILS(MPI_Start(&request), MPI_ERR_REQUEST, "no such requests of its own");
#endif
  free_all(1, &request);
  OK(MPI_Comm_free(&comm));
}
