// A block's threads are fibers that switch at barriers, and a few resident blocks take turns.
// Under ThreadSanitizer each resident block has a thread, and only barriers order its fibers.
#include "blocks.hpp"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <random>
#include <thread>
#include <utility>

#include "ordering.hpp"
#include "thread_sanitizer.hpp"

#ifndef __x86_64__
#error "The fiber switch is written for x86-64 only."
#endif

extern "C" __attribute__((visibility("hidden"))) void gpu_double_switch(void** save, void* resume);
asm(R"(.pushsection .text
gpu_double_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
.popsection)");

namespace gpu_double {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr size_t kStackBytes = 64 << 10, kKnownRanges = 256;
constexpr int kSavedRegisters = 6, kEnded = -1;
constexpr unsigned kTurnsPerYield = 32;

struct Block {
  Triple index;
  std::vector<void*> fibers;  // their stack pointers; none once the block has ended
  std::vector<char> shared;
  unsigned votes = 0;  // at the barrier where it stands
  int64_t depth = 0;   // likewise: ordering::depth
  std::vector<void*> sanitizer_fibers;
};

struct Run {
  Grid& grid;
  Place* place;
  char* shared = nullptr;
  Range own[5]{};  // what a kernel may use besides device memory
  Range known[kKnownRanges]{};
  void* scheduler = nullptr;
  void** fiber = nullptr;
  int site = 0;                        // the barrier at which the last fiber stopped
  unsigned votes = 0, last_votes = 0;  // at the barriers that end and begin this turn
  int64_t deepest = 0;

  // For the sanitizer. A turn acquires one of the barriers, and releases the other.
  void* sanitizer_scheduler = nullptr;
  char barriers[2]{};
  uint64_t turn = 0;
};
// Every checked load and store reads it, and the default model makes that a call.
[[gnu::tls_model("initial-exec")]] thread_local Run* running;

Range range_of(const void* first, size_t bytes) {
  auto begin = reinterpret_cast<uintptr_t>(first);
  return {begin, begin + bytes};
}

uint64_t volume(Triple size) { return uint64_t{size.x} * size.y * size.z; }

Triple coordinates(uint64_t index, Triple size) {
  return {unsigned(index % size.x), unsigned(index / size.x % size.y),
          unsigned(index / size.x / size.y)};
}

[[gnu::noinline]] void learn_range(Range& known, unsigned long address, unsigned long bytes) {
  Run& run = *running;
  for (Range own : run.own) {
    if (own.holds(address, bytes)) return void(known = own);
  }
  known = reachable_range(address, run.grid.module->device).value_or(Range{});
  if (!known.holds(address, bytes)) {
    violation("a kernel touched %#lx, which is neither its device's memory nor registered",
              address);
  }
}

void check_access(unsigned long address, unsigned long bytes) {
  Range& known = running->known[(address >> 12) % kKnownRanges];
  if (!known.holds(address, bytes)) learn_range(known, address, bytes);
}

void check_load(unsigned long address, unsigned long bytes) {
  check_access(address, bytes);
  if (ordering::is_counting() && !running->own[4].holds(address, bytes)) {
    ordering::count_read(address);
  }
}

void pass_barrier(Run& run) {
  if (is_sanitized()) __tsan_acquire(&run.barriers[run.turn % 2]);
}

void reach_barrier(Run& run) {
  if (is_sanitized()) __tsan_release(&run.barriers[(run.turn + 1) % 2]);
}

unsigned stop_at(int site, bool vote) {
  Run& run = *running;
  run.site = site;
  run.votes += vote;
  reach_barrier(run);
  if (is_sanitized()) __tsan_switch_to_fiber(run.sanitizer_scheduler, kSwitchWithoutOrder);
  gpu_double_switch(run.fiber, run.scheduler);
  pass_barrier(run);
  return run.last_votes;
}

void run_thread(Grid& grid) { grid.entry->run(reinterpret_cast<void**>(grid.parameters.data())); }

void fiber_main() {
  pass_barrier(*running);
  run_thread(running->grid);
  stop_at(kEnded, false);
}

Range thread_stack() {
  pthread_attr_t attributes;
  void* base;
  size_t bytes;
  pthread_getattr_np(pthread_self(), &attributes);
  pthread_attr_getstack(&attributes, &base, &bytes);
  pthread_attr_destroy(&attributes);
  return range_of(base, bytes);
}

struct Stacks : Range {
  ~Stacks() { munmap(reinterpret_cast<void*>(begin), end - begin); }
};

Range fiber_stacks(size_t count) {
  thread_local Stacks stacks;
  size_t bytes = count * kStackBytes, held = stacks.end - stacks.begin;
  if (held >= bytes) return stacks;
  if (held) munmap(reinterpret_cast<void*>(stacks.begin), held);
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) violation("no memory for fibers");
  return stacks.Range::operator=(range_of(mapped, bytes));
}

void start_block(Run& run, Block& block, uint64_t number, uintptr_t stacks) {
  block.index = coordinates(number, run.grid.size);
  block.shared.assign(run.grid.module->shared_bytes, char(kGarbage));
  for (uint64_t thread = 1; thread <= volume(run.grid.block_size); ++thread) {
    void** entry = reinterpret_cast<void**>(stacks + thread * kStackBytes) - 2;
    entry[0] = reinterpret_cast<void*>(fiber_main);
    entry[1] = nullptr;  // where a return address would be
    block.fibers.push_back(entry - kSavedRegisters);
    if (is_sanitized()) block.sanitizer_fibers.push_back(__tsan_create_fiber(0));
  }
  block.depth = ordering::depth_at_launch();
}

void end_block(Run& run, Block& block) {
  block.fibers.clear();
  run.deepest = std::max(run.deepest, block.depth);
  pass_barrier(run);
  for (void* fiber : std::exchange(block.sanitizer_fibers, {})) __tsan_destroy_fiber(fiber);
}

// Takes every thread to the next barrier. Both orders are used, so a missing barrier shows.
void take_turn(Run& run, Block& block, bool is_reversed) {
  // The sanitizer would see the copies, and there a block has the shared memory to itself anyway.
  if (!is_sanitized()) std::memcpy(run.shared, block.shared.data(), block.shared.size());
  *run.place = {{}, block.index, run.grid.block_size, run.grid.size};
  run.votes = 0;
  run.last_votes = block.votes;
  int64_t depth = block.depth;
  for (size_t step = 0, count = block.fibers.size(); step < count; ++step) {
    size_t thread = is_reversed ? count - 1 - step : step;
    int site = run.site;
    run.place->thread = coordinates(thread, run.grid.block_size);
    run.fiber = &block.fibers[thread];
    ordering::depth = depth;
    if (is_sanitized()) __tsan_switch_to_fiber(block.sanitizer_fibers[thread], kSwitchWithoutOrder);
    gpu_double_switch(&run.scheduler, *run.fiber);
    if (step > 0 && run.site != site) violation("a block's threads diverged at a barrier");
    block.depth = std::max(block.depth, ordering::depth);
  }
  if (!is_sanitized()) std::memcpy(block.shared.data(), run.shared, block.shared.size());
  block.votes = run.votes;
  ++run.turn;
  if (run.site == kEnded) end_block(run, block);
}

// The kernel may be waiting for another process that needs this core.
void share_core(Clock::duration elapsed) {
  if (elapsed < 2ms) {
    sched_yield();
  } else {
    usleep(elapsed < 100ms ? 20 : 300);
  }
}

uint64_t most_resident() {
  static const uint64_t most = std::max(1L, setting("GPU_DOUBLE_RESIDENT_BLOCKS", 3));
  return most;
}

// Runs the blocks from `next` on, `stride` apart, of which `at_once` are resident.
void run_with_fibers(Run& run, uint64_t next, uint64_t stride, uint64_t at_once) {
  thread_local std::minstd_rand random(setting("GPU_DOUBLE_SEED", 1));
  uint64_t total = volume(run.grid.size), threads = volume(run.grid.block_size);
  std::vector<Block> resident(std::min(at_once, total));
  Range stacks = run.own[4] = fiber_stacks(resident.size() * threads);
  if (is_sanitized()) run.sanitizer_scheduler = __tsan_get_current_fiber();
  auto began = Clock::now();
  for (uint64_t unfinished = 0, turns = 0; (next < total || unfinished) && !device_error;) {
    size_t slot = random() % resident.size();
    Block& block = resident[slot];
    if (block.fibers.empty()) {
      if (next >= total) continue;
      start_block(run, block, next, stacks.begin + slot * threads * kStackBytes);
      next += stride;
      ++unfinished;
    }
    take_turn(run, block, random() & 256);
    unfinished -= block.fibers.empty();
    if (++turns % (kTurnsPerYield * resident.size()) == 0) share_core(Clock::now() - began);
  }
}

void run_as_loop(Run& run) {
  Grid& grid = run.grid;
  for (uint64_t block = 0; block < volume(grid.size); ++block) {
    *run.place = {{}, coordinates(block, grid.size), grid.block_size, grid.size};
    for (uint64_t thread = 0; thread < volume(grid.block_size); ++thread) {
      run.place->thread = coordinates(thread, grid.block_size);
      ordering::depth = ordering::depth_at_launch();
      run_thread(grid);
      run.deepest = std::max(run.deepest, ordering::depth);
    }
  }
}

void run_blocks(Grid& grid, uint64_t first, uint64_t stride, uint64_t at_once) {
  thread_local const Range stack = thread_stack();
  const Module& module = *grid.module;
  Run run{grid, nullptr};
  running = &run;
  run.place = module.find_place();
  dlinfo(module.library, RTLD_DI_TLS_DATA, &run.shared);
  run.own[0] = stack;
  run.own[1] = module.image;
  run.own[2] = range_of(run.shared, module.shared_bytes);
  run.own[3] = range_of(grid.parameters.data(), grid.parameters.size() * sizeof(ParameterUnit));
  module.has_barriers ? run_with_fibers(run, first, stride, at_once) : run_as_loop(run);
  ordering::end_launch(run.deepest);
  running = nullptr;
}

}  // namespace

const Hooks kHooks{stop_at,
                   check_load,
                   check_access,
                   [](const char* rule) { violation("%s", rule); },
                   ordering::before_atomic,
                   ordering::after_atomic,
                   ordering::fence,
                   set_condition};

void run_grid(Grid& grid) {
  if (!is_sanitized() || !grid.module->has_barriers) return run_blocks(grid, 0, 1, most_resident());
  std::vector<std::jthread> threads;
  for (uint64_t first = 0; first < std::min(most_resident(), volume(grid.size)); ++first) {
    threads.emplace_back(run_blocks, std::ref(grid), first, most_resident(), 1);
  }
}

}  // namespace gpu_double
