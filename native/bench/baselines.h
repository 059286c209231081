/* The compiled loop from which `mpistream bench` calls its baselines, and the parts of its limits.
 */
#ifndef MPISTREAM_BASELINES_H
#define MPISTREAM_BASELINES_H

#include <stddef.h>
#include <stdint.h>

/* A call of a C function whose arguments are all integers, handles or pointers. */
typedef struct {
  void* function;
  uintptr_t words[9];
  int returns_error;
} ms_bench_call;

/* Makes the calls in order, `times` over. Returns the first error, or 0. */
int ms_bench_loop(const ms_bench_call* calls, size_t count, uint64_t times);

void ms_bench_copy(void* target, const void* source, size_t bytes);
/* Copies past the cache, where the processor can. That is faster if no shared cache holds it. */
void ms_bench_stream(char* target, const char* source, size_t bytes);
void ms_bench_add(float* target, const float* left, const float* right, size_t count);

/* Each adds one to `count`. The first then sets the flag to it, and the second waits for that. */
void ms_bench_signal(uint64_t* flag, uint64_t* count);
void ms_bench_await(const uint64_t* flag, uint64_t* count);

/* One end of a ring, through which a message passes in pieces. The counts grow across messages. */
typedef struct {
  char* slots;
  size_t slot_count, piece_bytes;
  uint64_t *filled, *drained;
  uint64_t count;
  int streams;
} ms_bench_ring;

void ms_bench_fill(ms_bench_ring* ring, const char* source, size_t bytes);
void ms_bench_drain(ms_bench_ring* ring, char* target, size_t bytes);

#endif
