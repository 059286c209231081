/* The interface of MPI Advance's stream-triggering library, over mpistream. It is for programs that
 * were written for that library; docs/mpi-advance.md lists what differs.
 *
 * A call returns MPIS_SUCCESS, one of the negative codes below, or an MPI error code. A failure
 * goes to the error handler of the request's communicator, or else of MPI_COMM_WORLD, first.
 */
#ifndef MPISTREAM_STREAM_TRIGGERING_H
#define MPISTREAM_STREAM_TRIGGERING_H

#include <mpi.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  MPIS_SUCCESS = 0,
  MPIS_NOT_READY = -1, /* never returned */
  MPIS_INVALID_REQUEST_STATE = -2,
  MPIS_UNSUPPORTED_BEHAVIOR = -3
};

/* ---- Requests ---- */

typedef struct MPIS_Request_struct* MPIS_Request;

/* Every call skips a null request. */
extern const MPIS_Request MPIS_REQUEST_NULL;

int MPIS_Send_init(const void* buffer, MPI_Count count, MPI_Datatype datatype, int dest, int tag,
                   MPI_Comm comm, MPI_Info info, MPIS_Request* request);
int MPIS_Rsend_init(const void* buffer, MPI_Count count, MPI_Datatype datatype, int dest, int tag,
                    MPI_Comm comm, MPI_Info info, MPIS_Request* request);
int MPIS_Recv_init(void* buffer, MPI_Count count, MPI_Datatype datatype, int source, int tag,
                   MPI_Comm comm, MPI_Info info, MPIS_Request* request);
int MPIS_Barrier_init(MPI_Comm comm, MPI_Info info, MPIS_Request* request);
int MPIS_Allreduce_init(const void* sendbuf, void* recvbuf, int count, MPI_Datatype datatype,
                        MPI_Op op, MPI_Comm comm, MPI_Info info, MPIS_Request* request);

int MPIS_Request_free(MPIS_Request* request);
int MPIS_Request_freeall(int count, MPIS_Request requests[]);

/* ---- Queues ---- */

typedef uintptr_t MPIS_Queue;

extern const uintptr_t MPIS_QUEUE_NULL;

/* The two GPU types are the same here: the transport is chosen for each peer. */
typedef enum MPIS_Queue_type { THREAD = 0, GPU_MEM_OPS = 3, CXI = 4 } MPIS_Queue_type;
typedef MPIS_Queue_type MPS_Queue_type;

/* `stream` points to a cudaStream_t or a hipStream_t. THREAD ignores it. */
int MPIS_Queue_init(MPIS_Queue* queue, MPIS_Queue_type type, void* stream);
int MPIS_Queue_free(MPIS_Queue* queue);

int MPIS_Enqueue_start(MPIS_Queue queue, MPIS_Request* request);
int MPIS_Enqueue_startall(MPIS_Queue queue, int count, MPIS_Request requests[]);

/* The queue waits for every start that has had no wait. */
int MPIS_Enqueue_waitall(MPIS_Queue queue);

/* The host waits for all that has been enqueued. */
int MPIS_Queue_wait(MPIS_Queue queue);

/* ---- Matching. Statuses are left untouched. ---- */

int MPIS_Match(MPIS_Request* request, MPI_Status* status);
int MPIS_Matchall(int count, MPIS_Request requests[], MPI_Status* statuses);
int MPIS_Queue_match(MPIS_Queue queue, MPIS_Request* request, MPI_Status* status);
int MPIS_Imatch(MPIS_Request* request, MPIS_Request* match);
int MPIS_Is_matched(MPIS_Request* request, int* flag);

/* These accept only the `match` request of MPIS_Imatch, and free it. */
int MPIS_Wait(MPIS_Request* match, MPI_Status* status);
int MPIS_Waitall(int count, MPIS_Request matches[], MPI_Status* statuses);

/* ---- Memory ---- */

/* `info` must give mpi_memory_alloc_kinds: system, cuda:device, rocm:device, rocm:device:coarse or
 * rocm:device:fine. */
int MPIS_Alloc_mem(MPI_Aint size, MPI_Info info, void** base);
int MPIS_Free_mem(void* base);

/* Does nothing: the original turns on its debugging output here. */
void MPIS_Hello_world(void);

#ifdef __cplusplus
}
#endif

#endif
