// Watches a kernel's scoped atomics and fences: checks their scopes, and counts what they cost.
#pragma once

#include <cstdint>

namespace gpu_double::ordering {

// Of the running thread: how many system-wide fences lie on the longest path to where it is.
extern thread_local int64_t depth;

bool is_counting();
int64_t depth_at_launch();
void end_launch(int64_t deepest);

void before_atomic(const void* word, bool writes, int order, int scope);
void after_atomic(const void* word, bool reads, int order, int scope);
void fence();
void count_read(uintptr_t address);

}  // namespace gpu_double::ordering
