/* Indexed and struct datatypes, against MPI_Pack and MPI_Unpack. */
#include <stdint.h>
#include <sys/resource.h>

#include "cases.h"

static uint64_t state; /* the same on every rank */

static int below(int bound) {
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (int)(state >> 33) % bound;
}

static MPI_Aint extent_of(MPI_Datatype type) {
  MPI_Aint lower_bound, extent;
  MPI_Type_get_extent(type, &lower_bound, &extent);
  return extent;
}

static MPI_Aint lower_bound_of(MPI_Datatype type) {
  MPI_Aint lower_bound, extent;
  MPI_Type_get_extent(type, &lower_bound, &extent);
  return lower_bound;
}

/* Its blocks are out of order and may be empty, but never overlap or leave its bounds. */
static MPI_Datatype random_type(int depth) {
  enum { kMost = 5 };
  const MPI_Datatype leaves[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_DOUBLE_INT};
  MPI_Datatype type, inner[kMost];
  if (depth == 0) {
    MPI_Type_dup(leaves[below(5)], &type);
    return type;
  }
  const int kind = below(8), count = 1 + below(kMost), kinds = kind < 2 ? count : 1;
  const int most = depth == 1 && below(3) == 0 ? 150 : 3, length = 1 + below(most);
  int lengths[kMost], places[kMost], place = -below(3);
  MPI_Aint offsets[kMost], offset = -below(20);
  for (int index = 0; index < kinds; ++index) inner[index] = random_type(depth - 1);
  for (int turn = 0, first = below(count); turn < count; ++turn) {
    const int index = (first + turn) % count;
    const MPI_Datatype own = inner[index % kinds];
    lengths[index] = kind == 4 || kind == 5 ? length : below(most) + (turn == 0);
    places[index] = place;
    offsets[index] = offset - lower_bound_of(own);
    place += lengths[index] + below(2);
    offset += lengths[index] * extent_of(own) + below(2) * below(9);
  }
  if (kind < 2) MPI_Type_create_struct(count, lengths, offsets, inner, &type);
  if (kind == 2) MPI_Type_indexed(count, lengths, places, inner[0], &type);
  if (kind == 3) MPI_Type_create_hindexed(count, lengths, offsets, inner[0], &type);
  if (kind == 4) MPI_Type_create_indexed_block(count, length, places, inner[0], &type);
  if (kind == 5) MPI_Type_create_hindexed_block(count, length, offsets, inner[0], &type);
  if (kind == 6) MPI_Type_vector(count, length, length + below(2), inner[0], &type);
  if (kind == 7) MPI_Type_contiguous(count, inner[0], &type);
  for (int index = 0; index < kinds; ++index) MPI_Type_free(&inner[index]);

  MPI_Aint first, span;
  MPI_Datatype resized;
  MPI_Type_get_true_extent(type, &first, &span);
  MPI_Type_create_resized(type, first, span + below(2) * below(12), &resized);
  MPI_Type_free(&type);
  return resized;
}

static char* noise(size_t bytes, int seed) {
  char* memory = malloc(bytes);
  for (size_t at = 0; at < bytes; ++at) memory[at] = (char)((at * 2654435761u >> 11) + 37 * seed);
  return memory;
}

/* Each end meets plain bytes, so that an order that is wrong at both cannot cancel out. The typed
 * receive has room for one item more than arrives. */
static void compare(int count, MPI_Datatype type) {
  int item, at = 0;
  MPI_Request ring[4];
  MPI_Type_commit(&type);
  MPI_Type_size(type, &item);
  const MPI_Aint origin = -lower_bound_of(type), span = (count + 1) * extent_of(type);
  const int bytes = count * item;
  char* arrays[] = {noise(span, rank), noise(bytes, -1), noise(bytes, rank), noise(span, -1)};
  char* mirrors[4];
  for (int index = 0; index < 4; ++index) {
    mirrors[index] = mirror(arrays[index], index % 3 == 0 ? span : bytes);
  }
  OK(MPI_Send_init(mirrors[0] + origin, count, type, next, 0, MPI_COMM_WORLD, &ring[0]));
  OK(MPI_Recv_init(mirrors[1], bytes, MPI_PACKED, previous, 0, MPI_COMM_WORLD, &ring[1]));
  OK(MPI_Send_init(mirrors[2], bytes, MPI_PACKED, next, 1, MPI_COMM_WORLD, &ring[2]));
  OK(MPI_Recv_init(mirrors[3] + origin, count + 1, type, previous, 1, MPI_COMM_WORLD, &ring[3]));
  OK(MPI_Matchall(4, ring));
  run(4, ring);
  copy(arrays[1], mirrors[1], bytes);
  copy(arrays[3], mirrors[3], span);
  free_all(4, ring);
  meet();

  char *theirs = noise(span, previous), *packed = malloc(bytes), *unpacked = noise(span, -1);
  OK(MPI_Pack(theirs + origin, count, type, packed, bytes, &at, MPI_COMM_SELF));
  EXPECT(memcmp(arrays[1], packed, bytes) == 0);
  at = 0;
  OK(MPI_Unpack(theirs, bytes, &at, unpacked + origin, count, type, MPI_COMM_SELF));
  EXPECT(memcmp(arrays[3], unpacked, span) == 0);
  for (int index = 0; index < 4; ++index) {
    free_mirror(mirrors[index]);
    free(arrays[index]);
  }
  free(theirs);
  free(packed);
  free(unpacked);
  MPI_Type_free(&type);
}

CASE(random_nested_datatypes_travel_in_mpis_order) {
  const char* trials = getenv("DATATYPE_TRIALS");
  use_row_device();
  state = 1;
  for (int trial = 0; trial < (trials != NULL ? atoi(trials) : 30); ++trial) {
    const MPI_Datatype type = random_type(1 + trial % 3);
    compare(trial % 6 == 0 ? 200 : 1 + trial % 4, type);
  }
}

CASE(large_count_constructors_are_read_too) {
#if MPI_VERSION >= 4
  const MPI_Count lengths[] = {2, 1}, places[] = {3, 0}, offsets[] = {400, 0};
  MPI_Datatype parts[2], inner, type;
  use_row_device();
  MPI_Type_indexed_c(2, lengths, places, MPI_SHORT, &inner);
  MPI_Type_create_indexed_block_c(2, 2, places, inner, &parts[0]);
  MPI_Type_free(&inner);
  MPI_Type_create_hindexed_c(2, lengths, (MPI_Count[]){8, 0}, MPI_INT, &inner);
  MPI_Type_create_hindexed_block_c(2, 3, (MPI_Count[]){64, 0}, inner, &parts[1]);
  MPI_Type_free(&inner);
  MPI_Type_create_struct_c(2, lengths, offsets, parts, &inner);
  MPI_Type_create_resized_c(inner, 0, 700, &type);
  compare(3, type);
  MPI_Type_free(&inner);
  MPI_Type_free(&parts[0]);
  MPI_Type_free(&parts[1]);
#endif
}

static MPI_Datatype addresses_of(int* ints, double* doubles, int count) {
  MPI_Aint addresses[2];
  MPI_Datatype type;
  MPI_Get_address(ints, &addresses[0]);
  MPI_Get_address(doubles, &addresses[1]);
  MPI_Type_create_struct(2, (int[]){count, count}, addresses, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE},
                         &type);
  MPI_Type_commit(&type);
  return type;
}

/* The arrays that are sent are freed before the start, and so must outlive that call. */
static void gather_from_the_bottom(int count) {
  int ints[count], *from_ints;
  double doubles[count], *from_doubles;
  MPI_Request request;
  MPI_Comm comm;
  for (int index = 0; index < count; ++index) doubles[index] = 0.5 + (ints[index] = rank + index);
  OK(MPIX_Alloc_direct(sizeof ints, row_queue_type(), NULL, &from_ints));
  OK(MPIX_Alloc_direct(sizeof doubles, row_queue_type(), NULL, &from_doubles));
  copy(from_ints, ints, sizeof ints);
  copy(from_doubles, doubles, sizeof doubles);
  int* to_ints = mirror(ints, sizeof ints);
  double* to_doubles = mirror(doubles, sizeof doubles);
  MPI_Datatype from = addresses_of(from_ints, from_doubles, count);
  MPI_Datatype to = addresses_of(to_ints, to_doubles, count);
  MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, &previous, &size, 1, &next, &size,
                                 MPI_INFO_NULL, 0, &comm);
  OK(MPI_Neighbor_allgather_init(MPI_BOTTOM, 1, from, MPI_BOTTOM, 1, to, comm, MPI_INFO_NULL,
                                 &request));
  MPI_Type_free(&from);
  MPI_Type_free(&to);
  OK(MPI_Match(&request));
  OK(MPIX_Free_direct(from_ints));
  OK(MPIX_Free_direct(from_doubles));
  run(1, &request);
  copy(ints, to_ints, sizeof ints);
  copy(doubles, to_doubles, sizeof doubles);
  for (int index = 0; index < count; ++index) {
    EXPECT(ints[index] == previous + index && doubles[index] == ints[index] + 0.5);
  }
  free_all(1, &request);
  meet();
  free_mirror(to_ints);
  free_mirror(to_doubles);
  MPI_Comm_free(&comm);
}

CASE(addresses_from_mpi_bottom_may_lie_in_several_arrays) {
  use_row_device();
  gather_from_the_bottom(3);
  gather_from_the_bottom(8192);
}

static long peak_bytes(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return 1024 * usage.ru_maxrss;
}

CASE(many_scattered_cells_take_memory_in_proportion) {
  enum { kCells = 1 << 18 };
  int* places = malloc(kCells * sizeof(int));
  MPI_Datatype type;
  MPI_Request request;
  use_row_device();
  for (int index = 0; index < kCells; ++index) places[index] = (index * 4099) % kCells * 2;
  MPI_Type_create_indexed_block(kCells, 1, places, MPI_DOUBLE, &type);
  MPI_Type_commit(&type);
  const long before = peak_bytes();
  /* The cells of a request that is never matched are not listed. */
  OK(MPI_Recv_init(places, 100000, type, previous, 0, MPI_COMM_WORLD, &request));
  free_all(1, &request);
  compare(1, type);
  /* This counts the test's arrays and the double's. A copy for each cell would add 1,000 bytes. */
  EXPECT(peak_bytes() - before < 700L * kCells);
  free(places);
}
