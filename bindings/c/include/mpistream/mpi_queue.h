/* Stream-triggered MPI: match persistent requests once, then put their starts and waits in a host
 * or GPU stream. docs/c-api.md is the reference.
 *
 *     MPI_Send_init -> MPI_Match -> (MPI_Enqueue_start -> MPI_Enqueue_wait)* -> MPI_Request_free
 *
 * The MPI_ names follow the proposed extension (arXiv:2602.15356); the MPIX_ ones go beyond it.
 * Link the program itself with this library, which sees its MPI calls through the profiling
 * interface.
 *
 * Every call returns an MPI error code, after passing a failure to the error handler of the
 * request's communicator, or else of MPI_COMM_WORLD. MPI_Error_string gives the cause.
 */
#ifndef MPISTREAM_MPI_QUEUE_H
#define MPISTREAM_MPI_QUEUE_H

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Matching ---- */

/* Pairs persistent requests with their partners until they are freed. A matched request is
 * started only through a queue. Null and already matched requests are skipped. */
int MPI_Match(MPI_Request* request);
int MPI_Matchall(int count, MPI_Request requests[]);

/* Complete `match` with MPI_Wait, MPI_Test, or their all, any and some forms. */
int MPI_Imatch(MPI_Request* request, MPI_Request* match);
int MPI_Imatchall(int count, MPI_Request requests[], MPI_Request* match);

int MPI_Is_matched(MPI_Request request, int* flag);

/* ---- Queues ---- */

typedef struct mpistream_queue* MPI_Queue;

#define MPI_QUEUE_NULL ((MPI_Queue)0)

#define MPI_QUEUE_TYPE_HOST 0
#define MPI_QUEUE_TYPE_CUDA 1
#define MPI_QUEUE_TYPE_HIP 2

/* `stream` points to a cudaStream_t or a hipStream_t. A host queue ignores it. */
int MPI_Queue_init(MPI_Queue* queue, int type, void* stream);

/* The host waits for all that has been enqueued. */
int MPI_Queue_fence(MPI_Queue* queue);

/* Fences, and sets the handle to MPI_QUEUE_NULL. */
int MPI_Queue_free(MPI_Queue* queue);

/* A start never blocks the stream. Null requests are skipped. */
int MPI_Enqueue_start(MPI_Queue* queue, MPI_Request* request);
int MPI_Enqueue_startall(MPI_Queue* queue, int count, MPI_Request requests[]);

/* The stream waits, not the host. Statuses are fixed by the match, and are filled in at once. */
int MPI_Enqueue_wait(MPI_Queue* queue, MPI_Request* request, MPI_Status* status);
int MPI_Enqueue_waitall(MPI_Queue* queue, int count, MPI_Request requests[], MPI_Status* statuses);

/* Does MPI_Enqueue_startall and MPI_Enqueue_waitall together, which on a GPU is one launch. */
int MPIX_Enqueue(MPI_Queue* queue, int count, MPI_Request requests[]);

/* Enqueues a wait for every start on this queue that has none yet. */
int MPIX_Enqueue_wait_started(MPI_Queue* queue);

/* This needs a host queue. The function runs on the queue's thread, and may not call this library.
 * A result other than 0 fails the queue. */
typedef int MPIX_Host_function(void* argument);
int MPIX_Enqueue_host_function(MPI_Queue* queue, MPIX_Host_function* function, void* argument);

/* ---- Graphs ---- */

typedef struct mpistream_graph* MPIX_Graph;

#define MPIX_GRAPH_NULL ((MPIX_Graph)0)

/* Between these two calls, what is enqueued is recorded and does not run. On a GPU queue that
 * includes the kernels launched in its stream. A graph must wait for all that it starts. */
int MPIX_Graph_begin(MPI_Queue* queue);
int MPIX_Graph_end(MPI_Queue* queue, MPIX_Graph* graph);

/* Replays a graph on the queue that recorded it. */
int MPIX_Enqueue_graph(MPI_Queue* queue, MPIX_Graph graph, MPI_Count times);

/* Replays that are already enqueued still run. */
int MPIX_Graph_free(MPIX_Graph* graph);

/* ---- Memory that peers write directly ---- */

/* Any memory can be sent and received; this kind saves a copy. `type` and `stream` are as for
 * MPI_Queue_init. GPU memory is on the current device. It is zeroed in `stream`, or at once if
 * that is null, as host memory is. `baseptr` is a void**, as in MPI_Alloc_mem. */
int MPIX_Alloc_direct(MPI_Aint size, int type, void* stream, void* baseptr);

/* The memory lasts until no matched request uses it. A null pointer is skipped. */
int MPIX_Free_direct(void* base);

/* ---- Partitioned requests ---- */

/* Gives what kernels pass to the calls of <mpistream/device.h>, for a matched request from
 * MPI_Psend_init or MPI_Precv_init. `handle` is an mpistream_handle*. */
int MPIX_Request_get_handle(MPI_Request request, unsigned long long* handle);

/* An MPI that lacks these two gets them from this library. */
#if MPI_VERSION < 4
int MPI_Psend_init(const void* buf, int partitions, MPI_Count count, MPI_Datatype datatype,
                   int dest, int tag, MPI_Comm comm, MPI_Info info, MPI_Request* request);
int MPI_Precv_init(void* buf, int partitions, MPI_Count count, MPI_Datatype datatype, int source,
                   int tag, MPI_Comm comm, MPI_Info info, MPI_Request* request);
#endif

/* ---- Collectives ---- */

/* The requests of these MPI 4 calls can be matched and enqueued too. An MPI that lacks them
 * gets them from this library, and there they run only through a queue. */
#if MPI_VERSION < 4
int MPI_Barrier_init(MPI_Comm comm, MPI_Info info, MPI_Request* request);
int MPI_Allreduce_init(const void* sendbuf, void* recvbuf, int count, MPI_Datatype datatype,
                       MPI_Op op, MPI_Comm comm, MPI_Info info, MPI_Request* request);
int MPI_Alltoall_init(const void* sendbuf, int sendcount, MPI_Datatype sendtype, void* recvbuf,
                      int recvcount, MPI_Datatype recvtype, MPI_Comm comm, MPI_Info info,
                      MPI_Request* request);
int MPI_Alltoallv_init(const void* sendbuf, const int sendcounts[], const int sdispls[],
                       MPI_Datatype sendtype, void* recvbuf, const int recvcounts[],
                       const int rdispls[], MPI_Datatype recvtype, MPI_Comm comm, MPI_Info info,
                       MPI_Request* request);
int MPI_Neighbor_allgather_init(const void* sendbuf, int sendcount, MPI_Datatype sendtype,
                                void* recvbuf, int recvcount, MPI_Datatype recvtype, MPI_Comm comm,
                                MPI_Info info, MPI_Request* request);
int MPI_Neighbor_allgatherv_init(const void* sendbuf, int sendcount, MPI_Datatype sendtype,
                                 void* recvbuf, const int recvcounts[], const int displs[],
                                 MPI_Datatype recvtype, MPI_Comm comm, MPI_Info info,
                                 MPI_Request* request);
int MPI_Neighbor_alltoall_init(const void* sendbuf, int sendcount, MPI_Datatype sendtype,
                               void* recvbuf, int recvcount, MPI_Datatype recvtype, MPI_Comm comm,
                               MPI_Info info, MPI_Request* request);
int MPI_Neighbor_alltoallv_init(const void* sendbuf, const int sendcounts[], const int sdispls[],
                                MPI_Datatype sendtype, void* recvbuf, const int recvcounts[],
                                const int rdispls[], MPI_Datatype recvtype, MPI_Comm comm,
                                MPI_Info info, MPI_Request* request);
int MPI_Neighbor_alltoallw_init(const void* sendbuf, const int sendcounts[],
                                const MPI_Aint sdispls[], const MPI_Datatype sendtypes[],
                                void* recvbuf, const int recvcounts[], const MPI_Aint rdispls[],
                                const MPI_Datatype recvtypes[], MPI_Comm comm, MPI_Info info,
                                MPI_Request* request);
#endif

#ifdef __cplusplus
}
#endif

#endif
