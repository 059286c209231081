#include "cases.h"

enum { kMost = 24 };

/* Every communicator has a ring on the same tag. The receives are offered in the opposite order to
 * the sends, so any two that shared a context would swap messages. The communicators are freed
 * first, and their requests must outlive them. */
static void keep_apart(int count, MPI_Comm comms[]) {
  int incoming[kMost], outgoing[kMost], sources[kMost];
  MPI_Request requests[2 * kMost];
  MPI_Status statuses[2 * kMost];
  for (int index = 0; index < count; ++index) {
    int own, all;
    MPI_Comm comm = comms[index];
    MPI_Comm_rank(comm, &own);
    MPI_Comm_size(comm, &all);
    outgoing[index] = 100 * index + own;
    sources[index] = (own + all - 1) % all;
    MPI_Recv_init(&incoming[index], 1, MPI_INT, sources[index], 0, comm,
                  &requests[2 * count - 1 - index]);
    MPI_Send_init(&outgoing[index], 1, MPI_INT, (own + 1) % all, 0, comm, &requests[index]);
    if (comm != MPI_COMM_WORLD && comm != MPI_COMM_SELF) OK(MPI_Comm_free(&comm));
  }
  OK(MPI_Matchall(2 * count, requests));
  OK(MPI_Enqueue_startall(&queue, 2 * count, requests));
  OK(MPI_Enqueue_waitall(&queue, 2 * count, requests, statuses));
  OK(MPI_Queue_fence(&queue));
  for (int index = 0; index < count; ++index) {
    EXPECT(incoming[index] == 100 * index + sources[index]);
    EXPECT(statuses[2 * count - 1 - index].MPI_SOURCE == sources[index]);
  }
  free_all(2 * count, requests);
}

CASE(duplicates_and_subsets_never_cross) {
  MPI_Comm comms[kMost] = {MPI_COMM_WORLD, MPI_COMM_SELF}, *made = comms + 2, first_only;
  MPI_Request duplications[2];
  MPI_Group group;
  MPI_Comm_group(MPI_COMM_WORLD, &group);
  /* The ranks that get no communicator must keep count all the same. */
  OK(MPI_Comm_split(MPI_COMM_WORLD, rank == 0 ? 0 : MPI_UNDEFINED, 0, &first_only));
  if (rank == 0) MPI_Comm_free(&first_only);

  OK(MPI_Comm_dup(MPI_COMM_WORLD, made++));
  OK(MPI_Comm_dup_with_info(comms[2], MPI_INFO_NULL, made++));
  OK(MPI_Comm_dup(MPI_COMM_SELF, made++));
  OK(MPI_Comm_idup(MPI_COMM_WORLD, made++, &duplications[0]));
  OK(MPI_Comm_idup(MPI_COMM_WORLD, made++, &duplications[1]));
  OK(MPI_Wait(&duplications[rank % 2], MPI_STATUS_IGNORE));
  OK(MPI_Wait(&duplications[1 - rank % 2], MPI_STATUS_IGNORE));
  OK(MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, made++));
  OK(MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, made++));
  OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, made++));
  OK(MPI_Comm_create(MPI_COMM_WORLD, group, made++));
  OK(MPI_Comm_create_group(MPI_COMM_WORLD, group, 0, made++));
  OK(MPI_Comm_create_group(MPI_COMM_WORLD, group, 0, made++));
  MPI_Group_free(&group);
  keep_apart(made - comms, comms);
}

CASE(topologies_never_cross) {
  const int yes[] = {1, 1}, first[] = {1, 0}, dims[] = {size, 1};
  int degrees[kMost], edges[kMost];
  MPI_Comm comms[kMost] = {MPI_COMM_WORLD}, *made = comms + 1;
  for (int node = 0; node < size; ++node) {
    degrees[node] = node + 1;
    edges[node] = (node + 1) % size;
  }
  OK(MPI_Cart_create(MPI_COMM_WORLD, 2, dims, yes, 1, made++));
  OK(MPI_Cart_sub(comms[1], first, made++));
  OK(MPI_Comm_dup(comms[1], made++));
  OK(MPI_Graph_create(MPI_COMM_WORLD, size, degrees, edges, 0, made++));
  OK(MPI_Dist_graph_create(MPI_COMM_WORLD, 1, &rank, yes, &next, yes, MPI_INFO_NULL, 0, made++));
  OK(MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, &previous, yes, 1, &next, yes, MPI_INFO_NULL,
                                    0, made++));
  keep_apart(made - comms, comms);
}

/* It needs an even number of ranks. */
CASE(intercommunicators_never_cross) {
  MPI_Comm comms[kMost] = {MPI_COMM_WORLD}, *made = comms + 1;
  MPI_Request barrier;
  OK(MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, made++));
  OK(MPI_Intercomm_create(comms[1], 0, MPI_COMM_WORLD, 1 - rank % 2, 0, made++));
  OK(MPI_Intercomm_create(comms[1], 0, MPI_COMM_WORLD, 1 - rank % 2, 0, made++));
  OK(MPI_Comm_dup(comms[2], made++));
  OK(MPI_Intercomm_merge(comms[2], rank % 2, made++));

  MPI_Comm_set_errhandler(comms[2], MPI_ERRORS_RETURN);
  OK(MPI_Barrier_init(comms[2], MPI_INFO_NULL, &barrier));
  FAILS(MPI_Match(&barrier), MPI_ERR_COMM, "intercommunicator");
  free_all(1, &barrier);
  keep_apart(made - comms, comms);
}

CASE(a_reused_handle_has_a_new_context) {
  int stale = -1;
  MPI_Comm comm;
  MPI_Request ring[2], match;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Send_init(&stale, 1, MPI_INT, next, 0, comm, &ring[1]);
  OK(MPI_Imatch(&ring[1], &match));
  MPI_Comm_free(&comm);
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  keep_apart(1, &comm);
  OK(MPI_Request_free(&match));
  free_all(1, &ring[1]);
}

CASE(a_communicator_that_was_made_out_of_sight_is_refused) {
  int incoming;
  MPI_Comm comm;
  MPI_Request ring[2];
  PMPI_Comm_split(MPI_COMM_SELF, 0, 0, &comm);
  ring_init(&incoming, &rank, 1, 0, comm, ring);
  FAILS(MPI_Matchall(2, ring), MPI_ERR_COMM, "its communicator");
  free_all(2, ring);
  OK(MPI_Comm_free(&comm));
}
