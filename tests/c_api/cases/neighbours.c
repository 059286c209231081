/* Neighbour collectives, against the standard's definition and MPI's blocking calls. */
#include "cases.h"

enum { kMostDegree = 8, kSlot = 6000, kLength = kMostDegree * kSlot };
enum Call { kAllgather, kAllgatherv, kAlltoall, kAlltoallv, kAlltoallw, kCalls };

/* Block j comes from block `origin[j]` of rank `sources[j]`. */
typedef struct {
  MPI_Comm comm;
  int own, in, out, sources[kMostDegree], origin[kMostDegree];
} Topology;

/* One side's arguments. Block j lies in a slot, with `stride[j]` between its ints. */
typedef struct {
  int counts[kMostDegree], displacements[kMostDegree], stride[kMostDegree];
  MPI_Aint offsets[kMostDegree];
  MPI_Datatype types[kMostDegree];
} Side;

static int sent[kLength], received[kLength], expected[kLength];

static int is_gather(enum Call call) { return call == kAllgather || call == kAllgatherv; }

static int count_of(enum Call call, int scale, int sender, int block) {
  if (call == kAllgather || call == kAlltoall) return scale;
  return scale * ((sender + 2 * block + 1) % 4); /* some are empty */
}

static int value(int step, int sender, int block, int index) {
  return ((step * 32 + sender) * kMostDegree + block) * kSlot + index;
}

static void set_block(Side* side, enum Call call, int block, int count, int stride) {
  const int is_regular = call == kAllgather || call == kAlltoall;
  side->counts[block] = count;
  side->displacements[block] = is_regular ? block * count : (kMostDegree - 1 - block) * kSlot;
  side->offsets[block] = side->displacements[block] * sizeof(int);
  side->stride[block] = call == kAlltoallw ? stride : 1;
  MPI_Type_create_resized(MPI_INT, 0, side->stride[block] * sizeof(int), &side->types[block]);
  MPI_Type_commit(&side->types[block]);
}

#define CALL(suffix, ...)                                                                          \
  (call == kAllgather ? MPI_Neighbor_allgather##suffix(own, s->counts[0], MPI_INT, to,             \
                                                       r->counts[0], MPI_INT, __VA_ARGS__)         \
   : call == kAllgatherv                                                                           \
       ? MPI_Neighbor_allgatherv##suffix(own, s->counts[0], MPI_INT, to, r->counts,                \
                                         r->displacements, MPI_INT, __VA_ARGS__)                   \
   : call == kAlltoall ? MPI_Neighbor_alltoall##suffix(from, s->counts[0], MPI_INT, to,            \
                                                       r->counts[0], MPI_INT, __VA_ARGS__)         \
   : call == kAlltoallv                                                                            \
       ? MPI_Neighbor_alltoallv##suffix(from, s->counts, s->displacements, MPI_INT, to, r->counts, \
                                        r->displacements, MPI_INT, __VA_ARGS__)                    \
       : MPI_Neighbor_alltoallw##suffix(from, s->counts, s->offsets, s->types, to, r->counts,      \
                                        r->offsets, r->types, __VA_ARGS__))

/* With no request, this makes MPI's blocking call. */
static int make(enum Call call, const int* from, const Side* s, int* to, const Side* r,
                MPI_Comm comm, MPI_Request* request) {
  const int* own = from + s->displacements[0];
  return request != NULL ? CALL(_init, comm, MPI_INFO_NULL, request) : CALL(, comm);
}

static void fill(int* array, const Side* side, int block, int step, int sender, int origin) {
  for (int index = 0; index < side->counts[block]; ++index) {
    array[side->displacements[block] + index * side->stride[block]] =
        value(step, sender, origin, index);
  }
}

static void check_call(const Topology* t, enum Call call, int scale, int trusts_mpi) {
  Side out, in;
  MPI_Request request;
  int origin[kMostDegree];
  for (int block = 0; block < kMostDegree; ++block) {
    const int is_real = block < t->in && t->sources[block] != MPI_PROC_NULL;
    origin[block] = is_real && !is_gather(call) ? t->origin[block] : 0;
    set_block(&out, call, block, count_of(call, scale, t->own, block), 1 + block % 3);
    set_block(&in, call, block,
              count_of(call, scale, is_real ? t->sources[block] : 0, origin[block]), 2 - block % 2);
  }
  memset(received, -1, sizeof received);
  memset(expected, -1, sizeof expected);
  int *from = mirror(sent, sizeof sent), *to = mirror(received, sizeof received);
  OK(make(call, from, &out, to, &in, t->comm, &request));
  OK(MPI_Match(&request));
  for (int step = 0; step < 3; ++step) {
    for (int block = 0; block < kMostDegree; ++block) {
      fill(sent, &out, block, step, t->own, block);
      if (block >= t->in || t->sources[block] == MPI_PROC_NULL) continue;
      fill(expected, &in, block, step, t->sources[block], origin[block]);
    }
    copy(from, sent, sizeof sent);
    run(1, &request);
    copy(received, to, sizeof received);
    EXPECT(memcmp(received, expected, sizeof received) == 0);
  }
  free_all(1, &request);
  meet();
  free_mirror(from);
  free_mirror(to);
  if (trusts_mpi) {
    memset(received, -1, sizeof received);
    OK(make(call, sent, &out, received, &in, t->comm, NULL));
    EXPECT(memcmp(received, expected, sizeof received) == 0);
  }
  for (int block = 0; block < kMostDegree; ++block) {
    MPI_Type_free(&out.types[block]);
    MPI_Type_free(&in.types[block]);
  }
}

/* MPI libraries have differed on blocks between the same two ranks, so only others are compared. */
static void check_calls(Topology* t) {
  int repeats = 0;
  for (int block = 0; block < t->in; ++block) {
    for (int other = 0; other < block; ++other) {
      repeats |= t->sources[block] != MPI_PROC_NULL && t->sources[block] == t->sources[other];
    }
  }
  MPI_Allreduce(MPI_IN_PLACE, &repeats, 1, MPI_INT, MPI_LOR, t->comm);
  for (int call = 0; call < kCalls; ++call) check_call(t, call, 3, !repeats);
  check_call(t, kAlltoall, kSlot, 0);
  check_call(t, kAlltoallw, kSlot / 9, 0);
  OK(MPI_Comm_free(&t->comm));
}

/* The ranks are reversed, so that they differ from the world's. */
static MPI_Comm reversed(void) {
  MPI_Comm comm;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comm);
  return comm;
}

static void check_grid(int axes, const int* sizes, const int* periods) {
  MPI_Comm parent = reversed();
  Topology t = {.in = 2 * axes, .out = 2 * axes};
  MPI_Cart_create(parent, axes, sizes, periods, 0, &t.comm);
  MPI_Comm_free(&parent);
  MPI_Comm_rank(t.comm, &t.own);
  for (int axis = 0; axis < axes; ++axis) {
    MPI_Cart_shift(t.comm, axis, 1, &t.sources[2 * axis], &t.sources[2 * axis + 1]);
    t.origin[2 * axis] = 2 * axis + 1;
    t.origin[2 * axis + 1] = 2 * axis;
  }
  check_calls(&t);
}

CASE(periodic_axes_of_one_or_two_ranks_keep_their_sides) {
  int sizes[3] = {0, 1, 0};
  use_row_device();
  MPI_Dims_create(size, 3, sizes);
  check_grid(3, sizes, (int[]){1, 1, 1});
}

CASE(blocks_beyond_a_grids_edge_are_left_alone) {
  use_row_device();
  check_grid(2, (int[]){1, size}, (int[]){0, 0});
}

/* The n-th edge from a rank pairs with that rank's n-th edge to this one. */
static void find_origins(Topology* t, int (*destinations_of)(int, int*)) {
  for (int block = 0; block < t->in; ++block) {
    int theirs[kMostDegree], earlier = 0;
    for (int other = 0; other < block; ++other) earlier += t->sources[other] == t->sources[block];
    const int degree = destinations_of(t->sources[block], theirs);
    for (int edge = 0; edge < degree; ++edge) {
      if (theirs[edge] == t->own && earlier-- == 0) t->origin[block] = edge;
    }
  }
}

static int double_ring(int node, int* edges) {
  const int up = (node + 1) % size, down = (node + size - 1) % size;
  memcpy(edges, (int[]){up, node, down, down, up}, 5 * sizeof(int));
  return 5;
}

CASE(a_graph_may_repeat_edges_and_have_loops) {
  int ends[size], edges[5 * size];
  Topology t;
  use_row_device();
  for (int node = 0; node < size; ++node)
    ends[node] = 5 * node + double_ring(node, edges + 5 * node);
  MPI_Comm parent = reversed();
  MPI_Graph_create(parent, size, ends, edges, 0, &t.comm);
  MPI_Comm_free(&parent);
  MPI_Comm_rank(t.comm, &t.own);
  t.in = t.out = double_ring(t.own, t.sources);
  find_origins(&t, double_ring);
  check_calls(&t);
}

static void check_directed(int (*destinations_of)(int, int*)) {
  const int weights[kMostDegree] = {0};
  int edges[kMostDegree];
  Topology t = {.own = size - 1 - rank};
  for (int node = size - 1; node >= 0; --node) {
    const int degree = destinations_of(node, edges);
    for (int edge = 0; edge < degree; ++edge) {
      if (edges[edge] == t.own) t.sources[t.in++] = node;
    }
  }
  t.out = destinations_of(t.own, edges);
  MPI_Comm parent = reversed();
  OK(MPI_Dist_graph_create_adjacent(parent, t.in, t.sources, weights, t.out, edges, weights,
                                    MPI_INFO_NULL, 0, &t.comm));
  MPI_Comm_free(&parent);
  find_origins(&t, destinations_of);
  check_calls(&t);
}

/* The first rank only sends, the next to last only receives, and the last has no edge. */
static int chain(int node, int* edges) {
  edges[0] = node + 1;
  return node + 2 < size;
}

static int doubled_one_way(int node, int* edges) {
  edges[0] = edges[2] = (node + 1) % size;
  edges[1] = edges[3] = node;
  return 4;
}

CASE(a_distributed_graph_may_be_directed) {
  use_row_device();
  check_directed(chain);
  check_directed(doubled_one_way);
}
