#include "baselines.h"

#include <sched.h>
#include <string.h>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

typedef uintptr_t Word;
typedef int (*Function)(Word, Word, Word, Word, Word, Word, Word, Word, Word);

int ms_bench_loop(const ms_bench_call* calls, size_t count, uint64_t times) {
  for (uint64_t time = 0; time < times; ++time) {
    for (const ms_bench_call* call = calls; call != calls + count; ++call) {
      const Word* w = call->words;
      const int result =
          ((Function)call->function)(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8]);
      if (call->returns_error && result != 0) return result;
    }
  }
  return 0;
}

void ms_bench_copy(void* target, const void* source, size_t bytes) {
  memcpy(target, source, bytes);
}

void ms_bench_stream(char* target, const char* source, size_t bytes) {
  size_t at = 0;
#ifdef __x86_64__
  for (; (uintptr_t)target % 16 == 0 && at + 16 <= bytes; at += 16) {
    _mm_stream_si128((__m128i*)(target + at), _mm_loadu_si128((const __m128i*)(source + at)));
  }
  _mm_sfence(); /* Orders the streaming stores before any flag that follows. */
#endif
  memcpy(target + at, source + at, bytes - at);
}

#if defined(__x86_64__) && defined(__GLIBC__)
__attribute__((target_clones("avx2", "default")))
#endif
static void add(float* target, const float* left, const float* right, size_t count) {
  for (size_t i = 0; i < count; ++i) target[i] = left[i] + right[i];
}

void ms_bench_add(float* target, const float* left, const float* right, size_t count) {
  add(target, left, right, count);
}

void ms_bench_signal(uint64_t* flag, uint64_t* count) {
  __atomic_store_n(flag, ++*count, __ATOMIC_RELEASE); /* Orders a copy before its flag. */
}

static void await_value(const uint64_t* flag, uint64_t value) {
  /* Acquire: orders the flag before we use the buffer. */
  for (unsigned polls = 1; __atomic_load_n(flag, __ATOMIC_ACQUIRE) < value; ++polls) {
    if (polls % (1U << 20) == 0) sched_yield(); /* in case the ranks share a core */
  }
}

void ms_bench_await(const uint64_t* flag, uint64_t* count) { await_value(flag, ++*count); }

void ms_bench_fill(ms_bench_ring* ring, const char* source, size_t bytes) {
  for (size_t at = 0; at < bytes; at += ring->piece_bytes) {
    const size_t size = bytes - at < ring->piece_bytes ? bytes - at : ring->piece_bytes;
    char* slot = ring->slots + ring->count % ring->slot_count * ring->piece_bytes;
    if (at >= ring->slot_count * ring->piece_bytes)
      await_value(ring->drained, ring->count + 1 - ring->slot_count);
    ring->streams ? ms_bench_stream(slot, source + at, size)
                  : ms_bench_copy(slot, source + at, size);
    ms_bench_signal(ring->filled, &ring->count);
  }
}

void ms_bench_drain(ms_bench_ring* ring, char* target, size_t bytes) {
  for (size_t at = 0; at < bytes; at += ring->piece_bytes) {
    const size_t size = bytes - at < ring->piece_bytes ? bytes - at : ring->piece_bytes;
    await_value(ring->filled, ring->count + 1);
    memcpy(target + at, ring->slots + ring->count % ring->slot_count * ring->piece_bytes, size);
    ms_bench_signal(ring->drained, &ring->count);
  }
}
