/* Ping-pong between two ranks, beside MPI's own persistent requests. Each rank copies what it
 * received into its send buffer. The contenders take turns, and a ratio is the median of the
 * rounds' ratios.
 *
 *     mpicc -O2 pingpong.c $(pkg-config --cflags --libs mpistream) -o pingpong
 *     mpiexec -n 2 --bind-to core ./pingpong [BYTES...]
 */
#include <mpistream/mpi_queue.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kRounds = 15, kPage = 4096 };
enum { kMpi, kDirect, kOrdinary, kContenders };
enum { kReceive, kSend };

static const double kSecondsPerRun = 0.02;

typedef struct {
  int bytes;
  char *incoming, *outgoing;
  MPI_Request requests[2];
  MPI_Queue queue; /* null for MPI itself */
  MPIX_Graph trip;
} Contender;

static int rank;

static int echo(void* argument) {
  const Contender* own = argument;
  memcpy(own->outgoing, own->incoming, own->bytes);
  return 0;
}

static char* allocate(int kind, int bytes) {
  void* memory = NULL;
  if (kind == kDirect) {
    MPIX_Alloc_direct(bytes, MPI_QUEUE_TYPE_HOST, NULL, &memory);
  } else if (posix_memalign(&memory, kPage, bytes) != 0) {
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  return memory;
}

static void set_up(Contender* own, int kind, int bytes) {
  *own = (Contender){.bytes = bytes, .queue = MPI_QUEUE_NULL};
  own->incoming = allocate(kind, bytes);
  own->outgoing = allocate(kind, bytes);
  MPI_Request* requests = own->requests;
  MPI_Recv_init(own->incoming, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &requests[kReceive]);
  MPI_Send_init(own->outgoing, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &requests[kSend]);
  if (kind == kMpi) return;

  MPI_Matchall(2, requests);
  MPI_Queue_init(&own->queue, MPI_QUEUE_TYPE_HOST, NULL);
  MPIX_Graph_begin(&own->queue);
  MPIX_Enqueue(&own->queue, 2, requests);
  MPIX_Enqueue_host_function(&own->queue, echo, own);
  MPIX_Graph_end(&own->queue, &own->trip);
}

static void tear_down(Contender* own, int kind) {
  if (kind != kMpi) {
    MPIX_Graph_free(&own->trip);
    MPI_Queue_free(&own->queue);
  }
  MPI_Request_free(&own->requests[kReceive]);
  MPI_Request_free(&own->requests[kSend]);
  if (kind == kDirect) {
    MPIX_Free_direct(own->incoming);
    MPIX_Free_direct(own->outgoing);
  } else {
    free(own->incoming);
    free(own->outgoing);
  }
}

/* By the PMPI_ names, so that the baseline pays nothing for our seeing its calls. Each receive is
 * posted before the send that provokes its message. */
static void run_in_mpi(Contender* own, int trips) {
  MPI_Request *receive = &own->requests[kReceive], *send = &own->requests[kSend];
  if (rank == 1) {
    PMPI_Start(receive);
    PMPI_Wait(receive, MPI_STATUS_IGNORE);
    echo(own);
  }
  for (int trip = rank; trip < trips; ++trip) {
    PMPI_Start(receive);
    PMPI_Start(send);
    PMPI_Wait(send, MPI_STATUS_IGNORE);
    PMPI_Wait(receive, MPI_STATUS_IGNORE);
    echo(own);
  }
  if (rank == 1) {
    PMPI_Start(send);
    PMPI_Wait(send, MPI_STATUS_IGNORE);
  }
}

static void run_in_queue(Contender* own, int trips) {
  if (rank == 1) {
    MPIX_Enqueue(&own->queue, 1, &own->requests[kReceive]);
    MPIX_Enqueue_host_function(&own->queue, echo, own);
  }
  MPIX_Enqueue_graph(&own->queue, own->trip, trips - rank);
  if (rank == 1) MPIX_Enqueue(&own->queue, 1, &own->requests[kSend]);
  MPI_Queue_fence(&own->queue);
}

/* Seconds for one way. A new payload must have reached both ranks whole. */
static double measure(Contender* own, int trips) {
  static char payload;
  payload = (char)(payload % 100 + 1);
  memset(own->incoming, 0, own->bytes);
  memset(own->outgoing, rank == 0 ? payload : 0, own->bytes);

  MPI_Barrier(MPI_COMM_WORLD);
  double seconds = -MPI_Wtime();
  (own->queue == MPI_QUEUE_NULL ? run_in_mpi : run_in_queue)(own, trips);
  seconds += MPI_Wtime();
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);

  if (own->incoming[0] != payload ||
      memcmp(own->incoming, own->incoming + 1, own->bytes - 1) != 0) {
    fprintf(stderr, "pingpong: a wrong result at %d bytes\n", own->bytes);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  return seconds / trips / 2;
}

static int ascending(const void* left, const void* right) {
  const double difference = *(const double*)left - *(const double*)right;
  return (difference > 0) - (difference < 0);
}

static double median(double samples[kRounds]) {
  qsort(samples, kRounds, sizeof *samples, ascending);
  return samples[kRounds / 2];
}

static void compare(int bytes) {
  Contender all[kContenders];
  double times[kContenders][kRounds], ratios[kContenders][kRounds];
  for (int kind = 0; kind < kContenders; ++kind) {
    set_up(&all[kind], kind, bytes);
    measure(&all[kind], 2);
  }
  int trips = 2;
  while (2 * trips * measure(&all[kMpi], trips) < kSecondsPerRun) trips *= 2;

  for (int round = 0; round < kRounds; ++round) {
    for (int turn = 0; turn < kContenders; ++turn) {
      const int kind = (round + turn) % kContenders;
      times[kind][round] = measure(&all[kind], trips);
    }
    for (int kind = 0; kind < kContenders; ++kind) {
      ratios[kind][round] = times[kind][round] / times[kMpi][round];
    }
  }
  if (rank == 0) {
    printf("%10d %10.2f %10.2f %10.2f %13.2f %15.2f\n", bytes, 1e6 * median(times[kMpi]),
           1e6 * median(times[kDirect]), 1e6 * median(times[kOrdinary]), median(ratios[kDirect]),
           median(ratios[kOrdinary]));
  }
  for (int kind = 0; kind < kContenders; ++kind) tear_down(&all[kind], kind);
}

/* 0 unless it is a number from 1 to 2^30. */
static int parse_size(const char* text) {
  char* end = NULL;
  const long bytes = strtol(text, &end, 10);
  return *end == '\0' && bytes > 0 && bytes <= 1L << 30 ? (int)bytes : 0;
}

int main(int argc, char** argv) {
  static const int kSizes[] = {8, 128, 1 << 10, 16 << 10, 128 << 10, 512 << 10, 16 << 20, 0};
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  int is_usable = size == 2;
  for (int index = 1; index < argc; ++index) is_usable &= parse_size(argv[index]) > 0;

  if (is_usable) {
    if (rank == 0)
      puts("     bytes     MPI us  direct us  malloc us  direct ratio    malloc ratio");
    for (int index = 1; index < argc; ++index) compare(parse_size(argv[index]));
    for (int index = 0; argc == 1 && kSizes[index] > 0; ++index) compare(kSizes[index]);
  } else if (rank == 0) {
    fputs("usage: mpiexec -n 2 pingpong [BYTES...], each from 1 to 1073741824\n", stderr);
  }
  MPI_Finalize();
  return is_usable ? 0 : 2;
}
