/* The native core, as its bindings see it. This header is internal and is not installed.
 *
 * No call blocks for longer than the `seconds` that it is given. One that is not finished returns
 * MS_PENDING and is simply repeated, which leaves time-outs and signals to the binding. A call
 * that fails has changed nothing, and ms_last_error() says why.
 */
#ifndef MPISTREAM_CORE_H
#define MPISTREAM_CORE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ms_comm ms_comm;
typedef struct ms_request ms_request;
typedef struct ms_queue ms_queue;
typedef struct ms_graph ms_graph;

typedef enum {
  MS_OK,
  MS_PENDING,
  MS_ERR_USAGE,
  MS_ERR_MATCH,
  MS_ERR_TIMEOUT,
  MS_ERR_PEER,
  MS_ERR_TRANSPORT,
  MS_ERR_NO_SUCH_NIC, /* MPISTREAM_NIC names one that the provider does not have */
  MS_ERR_KERNEL,
  MS_ERR_MEMORY,
  MS_ERR_INTERNAL
} ms_status;

/* Why this thread's last call failed. Like every string returned here, it lasts until the
 * thread's next call. */
const char* ms_last_error(void);

/* ---- GPUs ---- */

typedef enum { MS_HOST, MS_CUDA, MS_HIP } ms_vendor;

typedef struct {
  ms_vendor vendor;
  int device;
} ms_place;

typedef struct ms_gpu_memory ms_gpu_memory;

/* Opens the vendor's driver. */
ms_status ms_gpu_count(ms_vendor vendor, int* count);

/* Another NVRTC or hipRTC to try, after those on the loader's path. */
ms_status ms_gpu_add_compiler(const char* path);

/* The calling thread's GPU. If it has none, that is the host, and no driver is loaded. */
ms_status ms_gpu_select(ms_place place);
ms_status ms_gpu_current(ms_place* place, const char** pci_address);

ms_status ms_gpu_locate(ms_vendor vendor, void* address, int* device);

/* A stream of ours, for an array's library to order its pending work before. */
ms_status ms_gpu_intake_stream(ms_place place, void** stream);

/* Zero unless the stream is being captured. */
ms_status ms_gpu_capture_id(ms_place place, void* stream, uint64_t* id);

/* Memory that peers write directly, zeroed in `stream`. */
ms_status ms_gpu_allocate(ms_place place, size_t bytes, void* stream, ms_gpu_memory** owner,
                          void** address);
void ms_gpu_free(ms_gpu_memory* owner);

/* For a binding's own objects that free GPU memory when they are dropped. */
void ms_gpu_end_lease_when_quiet(uint64_t lease);

/* Does the frees that were put off because they could have blocked, if they cannot now. */
void ms_gpu_run_deferred_frees(void);

/* ---- Memory that peers on the node write directly ---- */

/* The memory is zeroed. */
ms_status ms_memory_allocate(size_t bytes, void** address);
void ms_memory_free(void* address);

/* Names a process's shared memory, so that the node's other ranks can open it. */
typedef struct {
  int64_t pid, descriptor, inode;
} ms_memory_name;

/* ---- MPI. mpistream_runtime.h has the calls on communicators ---- */

/* Holds an MPI handle, be it an int or a pointer. */
typedef uintptr_t ms_mpi_handle;

/* The MPI calls that the core makes, with MPI's own arguments. Statuses are opaque. */
typedef struct {
  int (*isend)(const void*, int, ms_mpi_handle, int, int, ms_mpi_handle, ms_mpi_handle*);
  int (*issend)(const void*, int, ms_mpi_handle, int, int, ms_mpi_handle, ms_mpi_handle*);
  int (*irecv)(void*, int, ms_mpi_handle, int, int, ms_mpi_handle, ms_mpi_handle*);
  int (*improbe)(int, int, ms_mpi_handle, int*, ms_mpi_handle*, void*);
  int (*imrecv)(void*, int, ms_mpi_handle, ms_mpi_handle*, ms_mpi_handle*);
  int (*get_count)(const void*, ms_mpi_handle, int*);
  int (*test)(ms_mpi_handle*, int*, void*);
  int (*cancel)(ms_mpi_handle*);
  int (*ibarrier)(ms_mpi_handle, ms_mpi_handle*);
  int (*iallreduce)(const void*, void*, int, ms_mpi_handle, ms_mpi_handle, ms_mpi_handle,
                    ms_mpi_handle*);
  int (*allgather)(const void*, int, ms_mpi_handle, void*, int, ms_mpi_handle, ms_mpi_handle);
  int (*error_string)(int, char*, int*);
  ms_mpi_handle comm;
  ms_mpi_handle byte, int64, max;
  int any_source, any_tag, tag_limit;
  int thread_multiple;
} ms_mpi;

typedef enum { MS_PRIORITY_LOW = -1, MS_PRIORITY_NORMAL, MS_PRIORITY_HIGH } ms_priority;

/* How the proxy shares the network. All zeros is the default. */
typedef struct {
  ms_priority priority;
  double slope, intercept; /* MLCC's, which is off unless the intercept is above 0 */
} ms_sharing;

/* ---- Schedules and requests ---- */

/* A schedule is a table of steps. mpistream/patterns/steps.py gives the rules of the format. */

/* A strided array. Its elements travel in C index order. */
typedef struct {
  void* base;
  int64_t itemsize;
  size_t ndim;
  const int64_t* shape;
  const int64_t* strides; /* in bytes */
  const int64_t* rows;    /* null, or the shape[0] indices that the first axis takes */
  const char* element;    /* the type's name, as NumPy spells it; "byte" pairs with any */
} ms_region;

typedef enum { MS_NO_BUFFER, MS_INPUT, MS_OUTPUT, MS_SCRATCH, MS_WIDE, MS_REGION } ms_buffer;
typedef enum { MS_STEP_SEND, MS_STEP_RECV, MS_STEP_COPY, MS_STEP_LIBRARY } ms_step_kind;
typedef enum {
  MS_JOINS = 1,       /* continues the message of the step before it */
  MS_PIPED = 2,       /* shares one channel with the other piped messages of its peer and tag */
  MS_STRIPED = 4,     /* the pipe has two channels, so that one copies while the other transfers */
  MS_WIDE_WIRE = 8,   /* the peer of this receive sends from MS_WIDE */
  MS_FINAL = 16,      /* the result has every contribution, and an average is divided here */
  MS_READY = 32,      /* the user promises that the receiver is done with the last message */
  MS_ALTERNATING = 64 /* the schedule keeps the sender at most one start ahead of the receiver */
} ms_step_flag;

typedef struct {
  int64_t count;                /* of elements */
  int64_t target, source, with; /* each is an offset in its buffer, or the number of a region */
  uint32_t round;
  int32_t peer;
  uint16_t tag;
  uint8_t kind, flags;
  uint8_t target_buffer, source_buffer, with_buffer;
  uint8_t terms; /* if 2 or more, this copy's source holds several vectors, which it reduces */
} ms_step;

typedef enum {
  MS_LIBRARY_BARRIER,
  MS_LIBRARY_BCAST,
  MS_LIBRARY_ALLGATHER,
  MS_LIBRARY_REDUCE_SCATTER,
  MS_LIBRARY_ALLREDUCE
} ms_library_kind;

/* The MPI library's own collective, for the one MS_STEP_LIBRARY step of a schedule. */
typedef struct {
  ms_library_kind kind;
  void* function;            /* its nonblocking form; with `counts`, the one for unequal blocks */
  const ms_mpi_handle* comm; /* this request's alone; it and `counts` are kept by the lease */
  ms_mpi_handle datatype, op;
  void* in_place;    /* MPI_IN_PLACE if the target is the start of the source, or else null */
  const int* counts; /* null, or each rank's block and then each one's displacement */
  int count, root;
  int64_t source_length, target_length; /* in elements */
} ms_library_call;

typedef struct {
  const ms_step* steps; /* in order of round */
  size_t step_count;
  const ms_region* regions;
  size_t region_count;
  int tag;        /* is added to the tag of every step */
  const char* op; /* one of ms_op_names(), or null if no step reduces */

  /* The vectors, by ms_buffer. A schedule that has only regions leaves `itemsize` at 0. */
  void* buffers[5];
  int64_t lengths[5]; /* in elements */
  int64_t itemsize;
  const char* element;
  int divisor;           /* at MS_FINAL steps; 0 for none */
  int64_t wide_itemsize; /* of MS_WIDE, as base/fold.hpp has it; 0 for the same as the others */
  unsigned headroom;     /* for a sum of floats: the binades that it may go beyond their range */

  int is_synchronizing;  /* no rank can finish a start before every rank has begun it */
  int has_common_rounds; /* both ends of each message give it the same round */
  /* If so, round 1 only declares pipes, and ms_request_replan gives the steps that replace it. */
  int is_replannable;
  const ms_library_call* library;
  const struct ms_coding* codings; /* base/codec/coding.h; in order, in rounds that no step has */
  size_t coding_count;
} ms_schedule;

/* With spaces between them. */
const char* ms_op_names(void);

/* Fills in `divisor`, `wide_itemsize` and `headroom` for a reduction of so many terms. It fails if
 * the op is not defined on the element type. */
ms_status ms_schedule_plan_partials(ms_schedule* schedule, int terms);

/* An MPI_User_function that combines this schedule's partial results as its own steps do. */
ms_status ms_schedule_user_function(const ms_schedule* schedule, void** function);

/* The bytes that a coding needs to select the `kept` largest of `count` elements. */
size_t ms_selection_workspace(ms_place place, uint64_t count, unsigned kept);

typedef struct {
  uintptr_t begin, end;
} ms_span;

typedef struct {
  const ms_schedule* schedule;
  const char* name;  /* for messages about a collective, such as "halo exchange" */
  uint64_t sequence; /* 0 for point-to-point; collectives count from 1 on their communicator */
  uint64_t space;    /* requests pair only within one, so communicators can share an ms_comm */
  uint64_t lease;    /* comes back from ms_collect_leases once the buffers are no longer used */
  ms_place place;    /* of all its memory; a barrier, which has none, goes to its first queue's */
  int is_read_only;  /* some may be on pages that cannot be written, nor pinned for a NIC */
  void* const* producers; /* GPU streams whose pending work the first start must follow */
  size_t producer_count;
  const ms_span* spans; /* the user's memory that it uses, for ms_queue_last_use */
  size_t span_count;
  const int* watchers; /* ranks to tell when this one leaves, so that a failure spreads quickly */
  size_t watcher_count;
} ms_request_spec;

ms_status ms_request_create(ms_comm* comm, const ms_request_spec* spec, ms_request** request);

/* New steps over a matched request's pipes, for the starts that are enqueued from now on. */
ms_status ms_request_replan(ms_request* request, const ms_schedule* schedule);

/* A line for each channel: transport, a tab, its description, a tab, why it was chosen. */
const char* ms_request_routes(const ms_request* request);

/* How many starts have been enqueued for it, those of replayed graphs included. */
uint64_t ms_request_starts(const ms_request* request);

/* What a matched request sends and receives at each start. */
uint64_t ms_request_message_bytes(const ms_request* request);

/* Whether a ready send may write its buffer before it has started. */
int ms_request_arrives_early(const ms_request* request);

/* Comes before ms_request_free. Unless it has work that is going to run, this takes its buffers
 * back, and is pending while a transfer that was under way still writes them. */
ms_status ms_request_withdraw(ms_request* request);

/* Work that is already enqueued still runs. */
void ms_request_free(ms_request* request);

int ms_has_leases(void);
size_t ms_collect_leases(uint64_t* leases, size_t capacity);

/* ---- Queues and graphs ---- */

/* What a kernel leaves for its binding when it returns non-zero. */
typedef struct {
  int64_t code;
  void* detail;
  /* The stream adds these. */
  void* kernel;
  uint64_t replay; /* of the outermost graph, from 1; or 0 */
} ms_fault;

typedef int (*ms_kernel)(void* context, ms_fault* fault);

/* A wait that is stuck for `timeout` seconds fails the queue. */
ms_status ms_queue_create(double timeout, ms_vendor vendor, void* stream, ms_queue** queue);
ms_place ms_queue_place(const ms_queue* queue);

/* Enqueueing is pending while the backlog is full. Contexts and graphs must stay alive until
 * ms_queue_retired has reached the ticket that ms_queue_ticket gave after enqueueing them. */
ms_status ms_enqueue(ms_queue* queue, ms_request* const* requests, size_t count); /* both */
ms_status ms_enqueue_start(ms_queue* queue, ms_request* const* requests, size_t count);
ms_status ms_enqueue_wait(ms_queue* queue, ms_request* const* requests, size_t count);
ms_status ms_enqueue_wait_all(ms_queue* queue);
ms_status ms_enqueue_wait_senders(ms_queue* queue);
ms_status ms_enqueue_wait_ticket(ms_queue* queue, ms_queue* other, uint64_t ticket);
ms_status ms_enqueue_event(ms_queue* queue);

/* On a GPU queue it only takes a place in the backlog, for a launch that the caller has made.
 * `name` is for the trace, and may be null. */
ms_status ms_enqueue_named_kernel(ms_queue* queue, ms_kernel kernel, void* context,
                                  const char* name);

/* Counts `times` down, waiting up to `seconds` for room. */
ms_status ms_enqueue_graph(ms_queue* queue, ms_graph* graph, uint64_t* times, double seconds);

/* What enqueueing one operation would return. */
ms_status ms_queue_check_room(ms_queue* queue);
void ms_queue_await_room(ms_queue* queue, double seconds);
int ms_queue_has_failed(const ms_queue* queue);

/* Between these two calls, enqueueing adds to the graph and runs nothing. With `by_caller`, the
 * caller captures the GPU's stream in between. It then launches each replay itself, after
 * enqueueing the graph no times, and before enqueueing it as often as it was launched. */
ms_status ms_queue_begin_graph(ms_queue* queue, int by_caller);
ms_status ms_queue_end_graph(ms_queue* queue, ms_graph** graph);
void ms_graph_free(ms_graph* graph);

/* The GPU stream that is captured for a graph: the queue's own, unless that is the default one. */
void* ms_queue_capture_stream(const ms_queue* queue);

/* Starts, waits and kernels also go into a capture that somebody else began. That is a capture of
 * the queue's stream, or of one that is named here, until this is called again with null. */
void ms_queue_divert(ms_queue* queue, void* stream);
ms_status ms_queue_end_lease_with_capture(ms_queue* queue, uint64_t lease);

/* A ticket stands for all the work enqueued so far. To wait for one, enqueue an event first. */
uint64_t ms_queue_ticket(const ms_queue* queue);
uint64_t ms_queue_retired(const ms_queue* queue);

/* The ticket of the last start or wait of a request that uses some of this memory; or 0. */
uint64_t ms_queue_last_use(const ms_queue* queue, ms_span span);

/* Both lend the calling thread to the stream, and return the queue's failure if it has one. */
ms_status ms_queue_await(ms_queue* queue, uint64_t ticket, double seconds);
ms_status ms_queue_synchronize(ms_queue* queue, double seconds);

/* Whether all its work has run and every start has had its wait. */
int ms_queue_is_idle(const ms_queue* queue);

/* What the stream is doing, for the message of an expired time-out. */
const char* ms_queue_describe(ms_queue* queue);
ms_fault ms_queue_fault(const ms_queue* queue);

ms_status ms_queue_abort(ms_queue* queue);

/* Abandons starts that have no wait, and ends the stream. Pending while its work is running. */
ms_status ms_queue_close(ms_queue* queue);

/* For a closed queue, once no thread and no other queue is waiting for one of its tickets. */
void ms_queue_destroy(ms_queue* queue);

/* Whether the calling thread is a stream's own. */
int ms_in_kernel(void);

#ifdef __cplusplus
}
#endif

#endif
