#include <sched.h>

#include "cases.h"

enum { kWait, kWaitall, kWaitany, kWaitsome, kTest, kTestall, kTestany, kTestsome, kForms };

static int complete(int form, MPI_Request pair[2]) {
  int flag, index, indices[2];
  MPI_Status statuses[2];
  switch (form) {
    case kWait:
      return MPI_Wait(&pair[1], statuses);
    case kWaitall:
      return MPI_Waitall(2, pair, statuses);
    case kWaitany:
      return MPI_Waitany(2, pair, &index, statuses);
    case kWaitsome:
      return MPI_Waitsome(2, pair, &index, indices, statuses);
    case kTest:
      return MPI_Test(&pair[1], &flag, statuses);
    case kTestall:
      return MPI_Testall(2, pair, &flag, statuses);
    case kTestany:
      return MPI_Testany(2, pair, &index, &flag, statuses);
    default:
      return MPI_Testsome(2, pair, &index, indices, statuses);
  }
}

static int finish(int form, MPI_Request match) {
  MPI_Request pair[2] = {MPI_REQUEST_NULL, match};
  int code = MPI_SUCCESS;
  for (; pair[1] != MPI_REQUEST_NULL; sched_yield()) code = complete(form, pair);
  return code;
}

static int is_matched(MPI_Request request) {
  int flag;
  OK(MPI_Is_matched(request, &flag));
  return flag;
}

CASE(every_form_of_wait_and_test_completes_a_match_or_gives_its_error) {
  for (int form = 0; form < kForms; ++form) {
    int incoming = -1;
    MPI_Request ring[2], matches[2];
    ring_init(&incoming, &rank, 1, 0, MPI_COMM_WORLD, ring);
    OK(MPI_Imatch(&ring[0], &matches[0]));
    EXPECT(!is_matched(ring[0]) && !is_matched(ring[1]));
    meet();
    OK(MPI_Imatch(&ring[1], &matches[1]));
    OK(finish(form, matches[0]));
    OK(finish(form, matches[1]));
    run(2, ring);
    EXPECT(incoming == previous && is_matched(ring[0]));
    free_all(2, ring);

    MPI_Recv_init(&incoming, 1, MPI_FLOAT, previous, 1, MPI_COMM_WORLD, &ring[0]);
    MPI_Send_init(&rank, 1, MPI_INT, next, 1, MPI_COMM_WORLD, &ring[1]);
    OK(MPI_Imatchall(2, ring, &matches[0]));
    FAILS(finish(form, matches[0]), MPI_ERR_NOT_SAME, "float32");
    meet(); /* a slow neighbour must still find our offers */
    free_all(2, ring);
  }
}

CASE(waitany_gives_a_plain_request_while_a_match_is_pending) {
  int incoming = -1, plain = -1, index, flag;
  MPI_Request ring[2], pair[2];
  ring_init(&incoming, &rank, 1, 0, MPI_COMM_SELF, ring);
  OK(MPI_Imatch(&ring[0], &pair[0]));
  MPI_Irecv(&plain, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &pair[1]);
  MPI_Send(&size, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
  OK(MPI_Waitany(2, pair, &index, MPI_STATUS_IGNORE));
  EXPECT(index == 1 && plain == size);

  OK(MPI_Match(&ring[1]));
  for (flag = 0; !flag;) OK(MPI_Request_get_status(pair[0], &flag, MPI_STATUS_IGNORE));
  OK(MPI_Wait(&pair[0], MPI_STATUS_IGNORE));
  run(2, ring);
  EXPECT(incoming == rank);
  free_all(2, ring);
}

CASE(a_match_that_is_freed_goes_on) {
  int incoming = -1;
  MPI_Request ring[2], match;
  ring_init(&incoming, &rank, 1, 0, MPI_COMM_WORLD, ring);
  for (int index = 0; index < 2; ++index) {
    OK(MPI_Imatch(&ring[index], &match));
    OK(MPI_Request_free(&match));
  }
  while (!is_matched(ring[0]) || !is_matched(ring[1])) sched_yield();
  run(2, ring);
  EXPECT(incoming == previous);
  free_all(2, ring);
}

CASE(freeing_a_request_fails_its_match) {
  int incoming;
  MPI_Request request, match;
  MPI_Recv_init(&incoming, 1, MPI_INT, previous, 99, MPI_COMM_WORLD, &request);
  OK(MPI_Imatch(&request, &match));
  free_all(1, &request);
  FAILS(MPI_Wait(&match, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "freed");
}

CASE(a_match_that_timed_out_can_be_tried_again) {
  int incoming = -1;
  MPI_Request ring[2], match;
  ring_init(&incoming, &rank, 1, 5, MPI_COMM_WORLD, ring);
  setenv("MPISTREAM_TIMEOUT", "0.02", 1);
  FAILS(MPI_Match(&ring[0]), MPI_ERR_OTHER, "tag 5");
  OK(MPI_Imatch(&ring[0], &match));
  FAILS(MPI_Wait(&match, MPI_STATUS_IGNORE), MPI_ERR_OTHER, "timed out after 0.02 s");
  unsetenv("MPISTREAM_TIMEOUT");
  meet();
  OK(MPI_Matchall(2, ring));
  OK(MPI_Matchall(2, ring));
  run(2, ring);
  EXPECT(incoming == previous);
  free_all(2, ring);
}

CASE(a_send_that_is_too_long_fails_at_both_ends) {
  int data[4] = {0};
  MPI_Request ring[2], matches[2];
  MPI_Recv_init(data, 1, MPI_INT, previous, 0, MPI_COMM_WORLD, &ring[0]);
  MPI_Send_init(data + 1, 3, MPI_INT, next, 0, MPI_COMM_WORLD, &ring[1]);
  for (int end = 0; end < 2; ++end) OK(MPI_Imatch(&ring[end], &matches[end]));
  for (int end = 0; end < 2; ++end) {
    FAILS(MPI_Wait(&matches[end], MPI_STATUS_IGNORE), MPI_ERR_NOT_SAME, "is larger than");
    EXPECT(!is_matched(ring[end]));
  }
  free_all(2, ring);
}

CASE(wildcards_are_refused_by_name_and_stay_mpis) {
  int incoming = -1;
  MPI_Request ring[2], any_tag;
  MPI_Status statuses[2];
  MPI_Recv_init(&incoming, 1, MPI_INT, previous, MPI_ANY_TAG, MPI_COMM_WORLD, &any_tag);
  FAILS(MPI_Match(&any_tag), MPI_ERR_TAG, "MPI_ANY_TAG");
  free_all(1, &any_tag);

  MPI_Send_init(&rank, 1, MPI_INT, next, 3, MPI_COMM_WORLD, &ring[0]);
  MPI_Recv_init(&incoming, 1, MPI_INT, MPI_ANY_SOURCE, 3, MPI_COMM_WORLD, &ring[1]);
  FAILS(MPI_Matchall(2, ring), MPI_ERR_RANK, "MPI_ANY_SOURCE");
  OK(MPI_Startall(2, ring)); /* so the send was not offered either */
  OK(MPI_Waitall(2, ring, statuses));
  EXPECT(incoming == previous && statuses[1].MPI_SOURCE == previous);
  free_all(2, ring);
}

CASE(other_requests_are_refused) {
  int data = 0;
  MPI_Request request;
  MPI_Bsend_init(&data, 1, MPI_INT, next, 0, MPI_COMM_WORLD, &request);
  FAILS(MPI_Match(&request), MPI_ERR_REQUEST, "MPI_Bsend_init");
  free_all(1, &request);

  MPI_Recv_init(&data, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
  MPI_Start(&request);
  FAILS(MPI_Match(&request), MPI_ERR_REQUEST, "has been started");
  MPI_Send(&size, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  free_all(1, &request);

  MPI_Irecv(&data, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request); /* which may get that handle */
  FAILS(MPI_Match(&request), MPI_ERR_REQUEST, "is not from MPI_Send_init");
  MPI_Cancel(&request);
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
}
