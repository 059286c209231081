/* The native core, as its bindings see it. This header is internal and is not installed.
 *
 * No call blocks for longer than the `seconds` that it is given. A call that has not finished
 * returns MS_PENDING and is simply repeated, which leaves time-outs and signals to the binding. A
 * call that fails has changed nothing, and ms_last_error() says why.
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

/* Says why this thread's last call failed. Like every string returned here, the text lasts until
 * the thread's next call. */
const char* ms_last_error(void);

/* ---- GPUs ---- */

typedef enum { MS_HOST, MS_CUDA, MS_HIP } ms_vendor;

typedef struct {
  ms_vendor vendor;
  int device;
} ms_place;

typedef struct ms_gpu_memory ms_gpu_memory;
typedef struct ms_gpu_stream ms_gpu_stream;

/* Loads the vendor's driver, and counts its GPUs. */
ms_status ms_gpu_count(ms_vendor vendor, int* count);

/* Adds an NVRTC or hipRTC library to try after those on the loader's path. */
ms_status ms_gpu_add_compiler(const char* path);

/* These set and get the thread's GPU. A thread with none gets the host, and loads no driver. */
ms_status ms_gpu_select(ms_place place);
ms_status ms_gpu_current(ms_place* place, const char** pci_address);

ms_status ms_gpu_locate(ms_vendor vendor, void* address, int* device);

/* Gives a stream of ours. An array library orders its pending work before this stream. */
ms_status ms_gpu_intake_stream(ms_place place, void** stream);

/* Gives a stream that shares no hardware queue with `other`. */
ms_status ms_gpu_side_stream(ms_place place, void* other, ms_gpu_stream** stream);
void* ms_gpu_side_stream_handle(const ms_gpu_stream* stream);
void ms_gpu_side_stream_free(ms_gpu_stream* stream);

/* Puts the follower's later work after the leader's work so far. A capture goes with it. */
ms_status ms_gpu_follow(ms_place place, void* follower, void* leader);

/* The id is zero unless the stream is being captured. */
ms_status ms_gpu_capture_id(ms_place place, void* stream, uint64_t* id);

/* Allocates memory that peers write directly, and zeroes it in `stream`. */
ms_status ms_gpu_allocate(ms_place place, size_t bytes, void* stream, ms_gpu_memory** owner,
                          void** address);
void ms_gpu_free(ms_gpu_memory* owner);

/* Ends the lease once a free cannot block. It is for a binding's objects that own GPU memory. */
void ms_gpu_end_lease_when_quiet(uint64_t lease);

/* Runs the frees that were put off because they could have blocked, if that is now safe. */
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

/* The core calls MPI through this table, with MPI's own arguments. Statuses are opaque. */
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

/* Says how the proxy shares the network. All zeros is the default. */
typedef struct {
  ms_priority priority;
  double slope, intercept; /* MLCC congestion control is off unless the intercept is above 0 */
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
  const int64_t* rows; /* null, or the shape[0] indices of the first axis; the lease keeps them */
  const char* element; /* the type's name, as NumPy spells it; "byte" pairs with any */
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

/* Describes the MPI library's own collective, which a schedule's one MS_STEP_LIBRARY step runs. */
typedef struct {
  ms_library_kind kind;
  void* function;            /* its nonblocking form; with `counts`, the one for unequal blocks */
  const ms_mpi_handle* comm; /* private to the request; the lease keeps it and `counts` alive */
  ms_mpi_handle datatype, op;
  void* in_place;    /* MPI_IN_PLACE if the target is the start of the source, or else null */
  const int* counts; /* null, or each rank's block and then each one's displacement */
  int count, root;
  int64_t source_length, target_length; /* in elements */
} ms_library_call;

/* A user's array of integers, with an entry for each peer. */
typedef struct {
  void* first;
  int64_t stride; /* in bytes */
  unsigned width, is_signed;
} ms_count_array;

/* What a planner is told of one start. Each peer's bytes have been checked on this rank. */
typedef struct {
  int call; /* how often the planner has already been called in this start */
  const int64_t *sent, *received;
  int64_t most_sent; /* by any one rank */
  void* tables;      /* MS_WIDE: host memory, which the steps may send and receive */
} ms_start_counts;

typedef enum {
  MS_PLAN_DIRECT, /* there are no steps: send every block straight to its peer */
  MS_PLAN_PART,   /* run the steps, and call again */
  MS_PLAN_REST    /* the steps move all the rows */
} ms_plan_kind;

typedef struct {
  ms_plan_kind kind;
  const ms_step* steps; /* all piped, in bytes; they last until the thread's next call */
  size_t step_count;
  const char* error; /* set if the planner fails */
} ms_start_plan;

/* Describes an all-to-allv whose counts are made in the stream. The lease keeps all this alive. */
typedef struct {
  ms_count_array send_counts, recv_counts;
  int64_t send_rows, recv_rows, row_bytes;
  const int* peers; /* in the order of their blocks; this rank may be among them */
  const int* tags;  /* of each peer's pipes */
  size_t peer_count;
  int is_spread;       /* the blocks go in a round for each distance between ranks */
  int pipes_notes;     /* the counts cross the network in the pipes, to spare the NIC's counters */
  int64_t small_bytes; /* a pipe of at most this size is known to hold any block in one piece */

  /* If not null, this plans each start, on a native thread. Unless it `must_plan`, it is left out
   * if some pipe is small. */
  ms_status (*plan)(void* planner, const ms_start_counts* counts, ms_start_plan* plan);
  void* planner;
  int must_plan;
  size_t table_bytes, widest_round; /* the second bounds the steps of a plan's round */
} ms_stream_counts;

typedef struct {
  const ms_step* steps; /* in order of round */
  size_t step_count;
  const ms_region* regions;
  size_t region_count;
  int tag;        /* is added to the tag of every step */
  const char* op; /* one of ms_op_names(), or null if no step reduces */

  /* These are indexed by ms_buffer. A schedule that has only regions leaves `itemsize` at 0. */
  void* buffers[5];
  int64_t lengths[5]; /* in elements */
  int64_t itemsize;
  const char* element;
  int divisor;           /* MS_FINAL steps divide by this, unless it is 0 */
  int64_t wide_itemsize; /* of MS_WIDE (see base/fold.hpp); 0 means the same as `itemsize` */
  unsigned headroom;     /* how many binades a partial sum of floats may exceed their range by */

  int is_synchronizing;  /* no rank can finish a start before every rank has begun it */
  int has_common_rounds; /* both ends of each message give it the same round */
  /* If this is set, round 1 only declares pipes, and ms_request_replan gives its real steps. */
  int is_replannable;
  const ms_stream_counts* counts; /* if not null, these give the real steps instead */
  const ms_library_call* library;
  const struct ms_coding* codings; /* base/codec/coding.h; in order, in rounds that no step has */
  size_t coding_count;
} ms_schedule;

/* Returns the names of the ops, with spaces between them. */
const char* ms_op_names(void);

/* Fills in `divisor`, `wide_itemsize` and `headroom` for a reduction of so many terms. It fails if
 * the op is not defined on the element type. */
ms_status ms_schedule_plan_partials(ms_schedule* schedule, int terms);

/* Gives an MPI_User_function that combines partial results as the schedule's own steps do. */
ms_status ms_schedule_user_function(const ms_schedule* schedule, void** function);

/* Returns the bytes that a coding needs to select the `kept` largest of `count` elements. */
size_t ms_selection_workspace(ms_place place, uint64_t count, unsigned kept);

typedef struct {
  uintptr_t begin, end;
} ms_span;

typedef struct {
  const ms_schedule* schedule;
  const char* name;  /* for messages about a collective, such as "halo exchange" */
  uint64_t sequence; /* 0 for point-to-point; collectives count from 1 on their communicator */
  uint64_t space;    /* requests pair only within a space, so communicators can share an ms_comm */
  uint64_t lease;    /* comes back from ms_collect_leases once the buffers are no longer used */
  ms_place place; /* where its memory is; a barrier has none, and runs where its first queue does */
  int is_read_only;       /* some buffer may be on read-only pages, which a NIC cannot pin */
  void* const* producers; /* GPU streams whose pending work the first start must follow */
  size_t producer_count;
  const ms_span* spans; /* the user's memory that it uses, for ms_queue_last_use */
  size_t span_count;
  const int* watchers; /* ranks to tell when this one leaves, so that a failure spreads quickly */
  size_t watcher_count;
  /* If this is not 0, the schedule is one message or none, whose bytes divide into so many parts.
   */
  uint64_t partitions;
  int is_send; /* for such a request */
} ms_request_spec;

ms_status ms_request_create(ms_comm* comm, const ms_request_spec* spec, ms_request** request);

/* Gives a matched request new steps over its pipes, for the starts enqueued from now on. */
ms_status ms_request_replan(ms_request* request, const ms_schedule* schedule);

/* Returns a line for each channel, with tabs between its transport, description and reason. */
const char* ms_request_routes(const ms_request* request);

/* Returns a matched partitioned request's handle for <mpistream/device.h>, and otherwise 0. */
uint64_t ms_request_handle(const ms_request* request);

/* Counts the request's enqueued starts, including those of replayed graphs and ended loops. */
uint64_t ms_request_starts(const ms_request* request);

/* Returns the bytes that a matched request sends and receives at each start. */
uint64_t ms_request_message_bytes(const ms_request* request);

/* Returns whether a ready send may write this receive's buffer before the receive has started. */
int ms_request_arrives_early(const ms_request* request);

/* Call this before ms_request_free. It takes the request's buffers back, unless enqueued work is
 * still going to use them. It is pending while a transfer that was under way still writes them. */
ms_status ms_request_withdraw(ms_request* request);

/* Work that is already enqueued still runs. */
void ms_request_free(ms_request* request);

int ms_has_leases(void);
size_t ms_collect_leases(uint64_t* leases, size_t capacity);

/* ---- Queues and graphs ---- */

/* A kernel that returns non-zero leaves this for its binding. */
typedef struct {
  int64_t code;
  void* detail;
  void* kernel;    /* identifies the function that failed */
  uint64_t replay; /* the stream adds which replay of the outermost graph, counted from 1; or 0 */
} ms_fault;

typedef int (*ms_kernel)(void* context, ms_fault* fault);

/* What is known of a kernel's time. A binding sets MS_TIME_FIXED if every run does about the same
 * work. The stream times the next run, and a waiting caller may itself run a brief kernel. */
typedef enum { MS_TIME_UNKNOWN, MS_TIME_FIXED, MS_TIME_BRIEF } ms_kernel_time;

/* A wait that is stuck for `timeout` seconds fails the queue. */
ms_status ms_queue_create(double timeout, ms_vendor vendor, void* stream, ms_queue** queue);
ms_place ms_queue_place(const ms_queue* queue);

/* Enqueueing is pending while the backlog is full. Contexts and graphs must stay alive until
 * ms_queue_retired has reached the ticket that ms_queue_ticket gave after enqueueing them. */
ms_status ms_enqueue(ms_queue* queue, ms_request* const* requests, size_t count); /* start, wait */
ms_status ms_enqueue_start(ms_queue* queue, ms_request* const* requests, size_t count);
ms_status ms_enqueue_wait(ms_queue* queue, ms_request* const* requests, size_t count);
ms_status ms_enqueue_wait_all(ms_queue* queue);
ms_status ms_enqueue_wait_senders(ms_queue* queue);
ms_status ms_enqueue_wait_ticket(ms_queue* queue, ms_queue* other, uint64_t ticket);
ms_status ms_enqueue_event(ms_queue* queue);

/* On a GPU queue this only takes a place in the backlog, for a launch that the caller has made.
 * `name` is for the trace. `time` is an ms_kernel_time, and lives as the context does. Either may
 * be null. */
ms_status ms_enqueue_kernel(ms_queue* queue, ms_kernel kernel, void* context, const char* name,
                            int* time);

/* Enqueues replays and subtracts them from `times`. It waits up to `seconds` for room. */
ms_status ms_enqueue_graph(ms_queue* queue, ms_graph* graph, uint64_t* times, double seconds);

/* Enqueues up to `times` replays. The stream reads the flag before each, and stops unless all its
 * bytes are zero. The flag must live as the graph does. The graph may not be a caller's. */
ms_status ms_enqueue_loop(ms_queue* queue, ms_graph* graph, uint64_t times, const void* flag,
                          size_t flag_bytes);

/* Returns the status that enqueueing one operation would have. */
ms_status ms_queue_check_room(ms_queue* queue);
void ms_queue_await_room(ms_queue* queue, double seconds);
int ms_queue_has_failed(const ms_queue* queue);

/* Between these two calls, enqueueing adds to the graph and runs nothing. With `by_caller`, the
 * caller captures the GPU's stream in between. It then launches each replay itself, after
 * enqueueing the graph no times, and before enqueueing it as often as it was launched. */
ms_status ms_queue_begin_graph(ms_queue* queue, int by_caller);
ms_status ms_queue_end_graph(ms_queue* queue, ms_graph** graph);
void ms_graph_free(ms_graph* graph);

/* Returns the GPU stream that a graph captures: the queue's own, unless that is the default one. */
void* ms_queue_capture_stream(const ms_queue* queue);

/* Starts, waits and kernels also go into a capture that the user began on the queue's stream. This
 * call makes them go into the capture of another stream, until it is called again with null. */
void ms_queue_divert(ms_queue* queue, void* stream);
ms_status ms_queue_end_lease_with_capture(ms_queue* queue, uint64_t lease);

/* A ticket stands for all the work enqueued so far. To wait for one, enqueue an event first. */
uint64_t ms_queue_ticket(const ms_queue* queue);
uint64_t ms_queue_retired(const ms_queue* queue);

/* Returns the ticket of the last start or wait that uses some of this memory, or 0. */
uint64_t ms_queue_last_use(const ms_queue* queue, ms_span span);

/* Both lend the calling thread to the stream, and return the queue's failure if it has one. */
ms_status ms_queue_await(ms_queue* queue, uint64_t ticket, double seconds);
ms_status ms_queue_synchronize(ms_queue* queue, double seconds);

/* Returns whether all the queue's work has run and every start has had its wait. */
int ms_queue_is_idle(const ms_queue* queue);

/* Says what the stream is doing, for the message of a time-out. */
const char* ms_queue_describe(ms_queue* queue);
ms_fault ms_queue_fault(const ms_queue* queue);

ms_status ms_queue_abort(ms_queue* queue);

/* Abandons starts that have no wait, and ends the stream. It is pending while work runs. */
ms_status ms_queue_close(ms_queue* queue);

/* The queue must be closed, and no thread or other queue may be waiting for one of its tickets. */
void ms_queue_destroy(ms_queue* queue);

/* Returns whether the caller is a host stream's thread, and so is inside a kernel. */
int ms_in_kernel(void);

#ifdef __cplusplus
}
#endif

#endif
