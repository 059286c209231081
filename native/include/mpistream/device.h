/* Partitioned requests from inside a kernel: for CUDA, HIP, NVRTC, hipRTC, and C or C++ on the
 * host. There is nothing to link.
 *
 *   pready(handle, part)     This part is written: send it. It never waits for the peer.
 *   parrived(handle, part)   Returns whether this part can be read.
 *   pwait(handle, part)      Waits until it can, or until the queue fails. Returns parrived.
 *
 * Call them in kernels that lie between the request's start and its wait. Mark each part once.
 *
 * One thread marks a part. If others wrote it, they must first meet that thread at a barrier, such
 * as __syncthreads(). Likewise, other threads may read a part only after they have met the thread
 * that saw it arrive. No fence is needed. Do not read such a part through a `const __restrict__`
 * pointer, since a GPU may then use a cache that assumes that nothing changes.
 */
#ifndef MPISTREAM_DEVICE_H
#define MPISTREAM_DEVICE_H

#if defined(__HIP__) && !defined(__HIPCC_RTC__)
#include <hip/hip_runtime.h>
#endif
#ifndef __cplusplus
#include <stdbool.h>
#endif

typedef unsigned long long mpistream_handle;

/* ---- The rest is private, and belongs to this version of the library ---- */

#if defined(__CUDACC_RTC__) || defined(__HIPCC_RTC__)
#define MPISTREAM_FUNCTION __device__ inline
#elif defined(__CUDACC__) || defined(__HIP__)
#define MPISTREAM_FUNCTION __host__ __device__ inline
#else
#define MPISTREAM_FUNCTION static inline
#endif

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__) || defined(__CUDACC_RTC__) || \
    defined(__HIPCC_RTC__)
#define MPISTREAM_ON_DEVICE
#endif

/* A host queue's handle points to this. A GPU queue's is odd. */
typedef struct {
  bool (*ready)(mpistream_handle, long long);
  bool (*arrived)(mpistream_handle, long long);
  bool (*wait)(mpistream_handle, long long);
} mpistream_host_calls;

#ifdef __cplusplus

namespace mpistream_private {

typedef unsigned long long Word;

enum Misuse { kOutOfRange = 1, kMarkedTwice, kNotStarted, kWrongEnd };

/* This lies in host memory. A negative alarm keeps the request's wait from finishing. */
struct Fault {
  Word alarm, misuse, part;
};

/* The part of a stream's status by which the host watches a wait. */
struct Watch {
  Word abort, skipped[4];
  Word report, progress, request, step, lane_count, channel;
};

/* The counts that a request's starts and waits keep. */
struct Counts {
  Word started, awaited, finished;
  Watch* watch;
};

/* Some of the sender's parts, which travel as one message. */
struct Group {
  Word* flag; /* that the sender raises, or the receiver polls */
  Word flag_stride, lag, is_doorbell;
  char* staging; /* null if a NIC reaches the buffer itself */
  Word slots, slot_bytes;
  Word marks; /* of its parts, over all starts */
  Word* sent; /* gets the start's number once the group has left */
};

struct Axis {
  Word count;
  long long stride;
};

enum { kMostAxes = 8 };

/* It is all zeros until the request's first start. */
struct Table {
  Word parts, part_bytes, is_send, is_misused;
  Word group_count, group_parts, group_bytes;
  Group* groups;
  Word* states; /* for each part: the start in which it was last marked, or twice that if it came */
  Word* marked; /* the host's copy of a sender's states */
  Fault* fault;
  const Counts* counts;
  Word request;
  char* buffer;
  Word run, axis_count; /* the buffer is runs of so many bytes, along these axes, innermost first */
  Axis axes[kMostAxes];
};

#ifdef MPISTREAM_ON_DEVICE

/* All these have the scope of the system. */
#ifdef __CUDA_ARCH__
__device__ inline Word load(const Word* word) {
  Word value;
  asm volatile("ld.relaxed.sys.u64 %0, [%1];" : "=l"(value) : "l"(word));
  return value;
}
__device__ inline Word acquire(const Word* word) {
  Word value;
  asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}
__device__ inline void store(Word* word, Word value) {
  asm volatile("st.relaxed.sys.u64 [%0], %1;" : : "l"(word), "l"(value));
}
__device__ inline void release(Word* word, Word value) {
  asm volatile("st.release.sys.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}
__device__ inline Word count_up(Word* word) {
  Word before;
  asm volatile("atom.acq_rel.sys.add.u64 %0, [%1], 1;" : "=l"(before) : "l"(word) : "memory");
  return before + 1;
}
#else
__device__ inline Word load(const Word* word) {
  return __hip_atomic_load(const_cast<Word*>(word), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}
__device__ inline Word acquire(const Word* word) {
  return __hip_atomic_load(const_cast<Word*>(word), __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM);
}
__device__ inline void store(Word* word, Word value) {
  __hip_atomic_store(word, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}
__device__ inline void release(Word* word, Word value) {
  __hip_atomic_store(word, value, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);
}
__device__ inline Word count_up(Word* word) {
  return __hip_atomic_fetch_add(word, Word(1), __ATOMIC_ACQ_REL, __HIP_MEMORY_SCOPE_SYSTEM) + 1;
}
#endif

__device__ inline Word lesser(Word a, Word b) { return a < b ? a : b; }

/* Keeps the first misuse. The request's wait then fails the queue. */
__device__ inline bool refuse(Table& table, Misuse misuse, long long part) {
  if (atomicExch(&table.is_misused, Word(1)) != 0) return false;
  store(&table.fault->misuse, misuse);
  store(&table.fault->part, static_cast<Word>(part));
  release(&table.fault->alarm, Word(3) << 62); /* orders the two words before the alarm */
  return false;
}

/* Returns null unless the call is in order. */
__device__ inline Table* table_for(mpistream_handle handle, long long part, bool is_send) {
  Table* table = reinterpret_cast<Table*>(handle - 1);
  if (handle % 2 == 0 || table->parts == 0) return nullptr;
  const bool is_right_end = (table->is_send != 0) == is_send;
  if (is_right_end && static_cast<Word>(part) < table->parts) return table;
  refuse(*table, is_right_end ? kOutOfRange : kWrongEnd, part);
  return nullptr;
}

struct alignas(16) Wide {
  Word low, high;
};

template <class Unit>
__device__ inline bool copy_in_units(char* to, const char* from, Word bytes) {
  if ((reinterpret_cast<Word>(to) | reinterpret_cast<Word>(from) | bytes) % sizeof(Unit) != 0) {
    return false;
  }
  for (Word at = 0; at < bytes; at += sizeof(Unit)) {
    *reinterpret_cast<Unit*>(to + at) = *reinterpret_cast<const Unit*>(from + at);
  }
  return true;
}

/* Copies what the part has in one group, between the buffer and that group's staging. */
__device__ inline void stage(const Table& table, Word part, Word group_index, Word start) {
  const Group& group = table.groups[group_index];
  if (group.staging == nullptr) return;
  char* slot = group.staging + (start - 1) % group.slots * group.slot_bytes;
  const Word origin = group_index * table.group_bytes;
  const Word end = lesser((part + 1) * table.part_bytes, origin + table.group_bytes);
  for (Word at = part * table.part_bytes < origin ? origin : part * table.part_bytes; at < end;) {
    char* own = table.buffer + at % table.run;
    Word index = at / table.run;
    for (Word axis = 0; axis < table.axis_count; index /= table.axes[axis++].count) {
      own += static_cast<long long>(index % table.axes[axis].count) * table.axes[axis].stride;
    }
    char* to = table.is_send ? slot + (at - origin) : own;
    const char* from = table.is_send ? own : slot + (at - origin);
    const Word bytes = lesser(table.run - at % table.run, end - at);
    if (!copy_in_units<Wide>(to, from, bytes) && !copy_in_units<unsigned>(to, from, bytes)) {
      copy_in_units<char>(to, from, bytes);
    }
    at += bytes;
  }
}

__device__ inline Word* flag_of(const Group& group, Word start) {
  return group.flag + (start - 1) % group.slots * group.flag_stride;
}

__device__ inline bool ready(mpistream_handle handle, long long part) {
  Table* table = table_for(handle, part, true);
  if (table == nullptr) return false;
  const Word start = table->counts->started;
  if (table->counts->awaited == start) return refuse(*table, kNotStarted, part);
  if (atomicExch(&table->states[part], start) == start) return refuse(*table, kMarkedTwice, part);
  store(&table->marked[part], start);
  if (table->group_count == 0) return true;

  const Word index = part / table->group_parts;
  const Word members = lesser(table->group_parts, table->parts - index * table->group_parts);
  Group& group = table->groups[index];
  stage(*table, part, index, start);
  /* Orders each member's writes before the flag, which the last one raises. */
  if (members > 1 && count_up(&group.marks) != start * members) return true;
  /* Orders the group's writes before the flag that hands them to the peer or the NIC. */
  if (group.flag != nullptr) release(flag_of(group, start), group.is_doorbell ? 1 : start);
  store(group.sent, start);
  return true;
}

/* Returns the first of the part's groups that has not come, or `group_count`. */
__device__ inline Word missing_group(const Table& table, Word part, Word start, Word& first,
                                     Word& end) {
  const bool is_empty = table.part_bytes == 0 || table.group_count == 0;
  first = is_empty ? 0 : part * table.part_bytes / table.group_bytes;
  end = is_empty ? table.group_count : ((part + 1) * table.part_bytes - 1) / table.group_bytes + 1;
  for (Word index = first; index < end; ++index) {
    const Group& group = table.groups[index];
    /* Orders the flag before our reads of what it hands over. */
    if (static_cast<long long>(acquire(flag_of(group, start)) + group.lag - start) < 0)
      return index;
  }
  return table.group_count;
}

__device__ inline bool arrived(mpistream_handle handle, long long part) {
  Table* table = table_for(handle, part, false);
  if (table == nullptr) return false;
  const Word start = table->counts->started;
  if (table->counts->finished == start) return start > 0;
  Word first, end;
  if (missing_group(*table, part, start, first, end) < table->group_count) return false;
  /* One caller unpacks the part. The acquire orders that before the other callers' reads. */
  Word* state = &table->states[part];
  if (atomicMax(state, 2 * start - 1) >= 2 * start - 1) return acquire(state) == 2 * start;
  for (Word index = first; index < end; ++index) stage(*table, part, index, start);
  release(state, 2 * start); /* pairs with that acquire */
  return true;
}

/* Only the host has a clock. It reads these reports, and ends a hopeless wait through `abort`. */
__device__ inline bool wait(mpistream_handle handle, long long part) {
  const Word kPollsPerReport = 256;
  Table* table = table_for(handle, part, false);
  if (table == nullptr || table->counts->started == 0) return false;
  const Word start = table->counts->started;
  Watch& watch = *table->counts->watch;
  Word polls = 1;
  for (Word first, end; !arrived(handle, part); ++polls) {
    if (polls % kPollsPerReport != 0) continue;
    if (load(&watch.abort) != 0) return false;
    store(&watch.request, table->request);
    store(&watch.step, start);
    store(&watch.channel, missing_group(*table, part, start, first, end));
    store(&watch.lane_count, 1);
    store(&watch.report, polls);
  }
  if (polls <= kPollsPerReport) return true;
  store(&watch.progress, table->request + start * table->parts + part);
  store(&watch.report, 0);
  return true;
}

#endif /* MPISTREAM_ON_DEVICE */

} /* namespace mpistream_private */

#endif /* __cplusplus */

#ifdef MPISTREAM_ON_DEVICE
#define MPISTREAM_CALL(name) mpistream_private::name(handle, part)
#else
#define MPISTREAM_CALL(name) \
  (handle % 2 == 0 && ((const mpistream_host_calls*)handle)->name(handle, part))
#endif

/* NOLINTBEGIN(performance-no-int-to-ptr) */
MPISTREAM_FUNCTION void pready(mpistream_handle handle, long long part) {
  (void)MPISTREAM_CALL(ready);
}

MPISTREAM_FUNCTION bool parrived(mpistream_handle handle, long long part) {
  return MPISTREAM_CALL(arrived);
}

MPISTREAM_FUNCTION bool pwait(mpistream_handle handle, long long part) {
  return MPISTREAM_CALL(wait);
}
/* NOLINTEND(performance-no-int-to-ptr) */

#undef MPISTREAM_CALL
#undef MPISTREAM_FUNCTION
#undef MPISTREAM_ON_DEVICE

#endif
