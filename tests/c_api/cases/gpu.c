/* On the GPU double of the vendor that VENDOR names. Its kernels are host functions. */
#include <dlfcn.h>

#include "cases.h"

enum { kLength = 40000 };

static int is_cuda;
static void *driver, *stream;

#define DRIVER(parameters, cuda, hip, ...) \
  EXPECT(((int(*) parameters)dlsym(driver, is_cuda ? cuda : hip))(__VA_ARGS__) == 0)

static int vendor(void) { return is_cuda ? MPI_QUEUE_TYPE_CUDA : MPI_QUEUE_TYPE_HIP; }

/* Puts a queue on a stream of the rank's own GPU in place of the host queue. */
static void use_gpu(void) {
  void* context;
  is_cuda = strcmp(getenv("VENDOR"), "cuda") == 0;
  driver = dlopen(is_cuda ? "libcuda.so.1" : "libamdhip64.so", RTLD_NOW);
  EXPECT(driver != NULL);
  DRIVER((unsigned), "cuInit", "hipInit", 0);
  if (is_cuda) {
    DRIVER((void**, int), "cuDevicePrimaryCtxRetain", "", &context, rank % 2);
    DRIVER((void*), "cuCtxSetCurrent", "", context);
  } else {
    DRIVER((int), "", "hipSetDevice", rank % 2);
  }
  DRIVER((void**, unsigned), "cuStreamCreate", "hipStreamCreateWithFlags", &stream, 1);
  OK(MPI_Queue_free(&queue));
  OK(MPI_Queue_init(&queue, vendor(), &stream));
}

void use_row_device(void) {
  if (getenv("VENDOR")) use_gpu();
}

int row_queue_type(void) { return driver != NULL ? vendor() : MPI_QUEUE_TYPE_HOST; }

void copy(void* to, const void* from, size_t bytes) {
  if (driver == NULL) {
    memmove(to, from, bytes);
  } else {
    DRIVER((void*, const void*, size_t), "cuMemcpy", "hipMemcpy", to, from, bytes);
  }
}

void* mirror(void* array, size_t bytes) {
  void* memory;
  if (driver == NULL) return array;
  DRIVER((void**, size_t), "cuMemAlloc_v2", "hipMalloc", &memory, bytes);
  copy(memory, array, bytes);
  return memory;
}

void free_mirror(void* mirror) {
  if (driver != NULL) DRIVER((void*), "cuMemFree_v2", "hipFree", mirror);
}

static int* to_device(int value) {
  static int values[kLength];
  for (int index = 0; index < kLength; ++index) values[index] = value;
  return mirror(values, sizeof values);
}

static int read_at(int* address) {
  int value;
  copy(&value, address, sizeof value);
  return value;
}

static int *incoming, *outgoing;

static void pass_on(size_t increment) {
  for (int index = 0; index < kLength; ++index) outgoing[index] = incoming[index] + increment;
}

CASE(a_graph_replays_messages_and_kernels) {
  MPI_Request ring[2];
  MPIX_Graph step;
  use_gpu();
  outgoing = to_device(100 * rank);
  OK(MPIX_Alloc_direct(kLength * sizeof(int), vendor(), NULL, &incoming));
  EXPECT(read_at(incoming + kLength - 1) == 0);
  ring_init(incoming, outgoing, kLength, 0, MPI_COMM_WORLD, ring);
  OK(MPI_Matchall(2, ring));
  meet();

  OK(MPIX_Graph_begin(&queue));
  OK(MPI_Enqueue_startall(&queue, 2, ring));
  OK(MPIX_Enqueue_wait_started(&queue));
  DRIVER((void*, void (*)(size_t), size_t), "gpu_double_launch_function",
         "gpu_double_launch_function", stream, pass_on, 1);
  OK(MPIX_Graph_end(&queue, &step));
  OK(MPIX_Enqueue_graph(&queue, step, 35)); /* more than the core launches at once */
  OK(MPIX_Graph_free(&step));
  OK(MPI_Queue_fence(&queue));
  EXPECT(read_at(outgoing + kLength - 1) == 100 * ((rank + 35 * (size - 1)) % size) + 35);
  free_all(2, ring);
  OK(MPIX_Free_direct(incoming));
}

CASE(one_call_is_one_launch_on_the_default_stream) {
  MPI_Request ring[2];
  use_gpu();
  long long (*count)(const char*) = dlsym(driver, "gpu_double_statistic");
  stream = NULL;
  OK(MPI_Queue_free(&queue));
  OK(MPI_Queue_init(&queue, vendor(), &stream));
  incoming = to_device(-1);
  ring_init(incoming, to_device(rank), 100, 0, MPI_COMM_WORLD, ring);
  OK(MPI_Matchall(2, ring));
  const long long before = count("kernel_launches");
  OK(MPIX_Enqueue(&queue, 2, ring));
  EXPECT(count("kernel_launches") == before + 1);
  EXPECT(read_at(incoming + 99) == previous); /* a copy that the default stream orders */
  OK(MPI_Queue_fence(&queue));
  free_all(2, ring);
}

CASE(vectors_and_empty_messages_run_on_a_gpu) {
  MPI_Datatype thirds;
  MPI_Request requests[4];
  use_gpu();
  outgoing = to_device(rank + 1);
  OK(MPIX_Alloc_direct(400, vendor(), &stream, &incoming));
  MPI_Type_vector(10, 1, 3, MPI_INT, &thirds);
  MPI_Type_commit(&thirds);
  ring_init(NULL, NULL, 0, 0, MPI_COMM_WORLD, requests);
  MPI_Send_init(outgoing, 10, MPI_INT, next, 1, MPI_COMM_WORLD, &requests[2]);
  MPI_Recv_init(incoming, 1, thirds, previous, 1, MPI_COMM_WORLD, &requests[3]);
  MPI_Type_free(&thirds);
  OK(MPI_Matchall(4, requests));
  run(4, requests);
  EXPECT(read_at(incoming + 27) == previous + 1 && read_at(incoming + 26) == 0);
  free_all(4, requests);
  OK(MPIX_Free_direct(incoming));
}

CASE(collectives_run_on_a_gpu) {
  MPI_Request requests[3];
  use_gpu();
  int *few = to_device(rank + 1), *many = to_device(rank + 1), *sums = to_device(0);
  MPI_Comm world = MPI_COMM_WORLD;
  MPI_Barrier_init(world, MPI_INFO_NULL, &requests[0]);
  MPI_Allreduce_init(MPI_IN_PLACE, few, 5, MPI_INT, MPI_MAX, world, MPI_INFO_NULL, &requests[1]);
  MPI_Allreduce_init(many, sums, kLength, MPI_INT, MPI_SUM, world, MPI_INFO_NULL, &requests[2]);
  OK(MPI_Matchall(3, requests));
  run(3, requests);
  EXPECT(read_at(few + 4) == size && read_at(few + 5) == rank + 1);
  EXPECT(read_at(sums) == size * (size + 1) / 2 && read_at(sums + kLength - 1) == read_at(sums));
  free_all(3, requests);
}

static int do_nothing(void* unused) { return unused != NULL; }

CASE(host_work_is_refused_on_a_gpu) {
  int on_host;
  MPI_Request ring[2];
  use_gpu();
  ring_init(&on_host, &rank, 1, 0, MPI_COMM_SELF, ring);
  OK(MPI_Matchall(2, ring));
  FAILS(MPI_Enqueue_start(&queue, ring), MPI_ERR_REQUEST, "its buffers are on the host");
  FAILS(MPIX_Enqueue_host_function(&queue, do_nothing, NULL), MPI_ERR_ARG, "host queue");
  free_all(2, ring);
}

CASE(a_rank_whose_blocks_are_on_two_devices_fails_the_others_match) {
  int on_host[size];
  MPI_Request request;
  use_gpu();
  OK(MPI_Alltoall_init(to_device(0), 1, MPI_INT, rank == 0 ? on_host : to_device(0), 1, MPI_INT,
                       MPI_COMM_WORLD, MPI_INFO_NULL, &request));
  FAILS(MPI_Match(&request), rank == 0 ? MPI_ERR_BUFFER : MPI_ERR_OTHER, "or on one GPU");
  meet();
  free_all(1, &request);
}
