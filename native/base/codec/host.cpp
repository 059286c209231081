#include "base/codec/host.hpp"

#include <algorithm>

#include "base/codec/exact_sum.hpp"
#include "base/codec/f16c.hpp"
#include "base/codec/selector.hpp"
#include "base/codec/step.hpp"
#include "mpistream_core.h"

namespace ms {
namespace {

using ms_codecs::Count;

template <class Team>
void run_tiles(const ms_coding& step, Count first, Count last) {
  if (ms_codecs::selects(step)) {
    if (first == 0) ms_codecs::Selector(step).run();
    return;
  }
  alignas(64) ms_codecs::Tile tile;
  for (; first < last; ++first) ms_codecs::run_tile(Team{}, step, first, tile);
}

#ifdef __x86_64__

// `flatten` inlines every callee, so that they are all compiled for the same instruction set.
[[gnu::flatten, gnu::target("avx512bw,avx512dq,avx512vl,bmi,bmi2,f16c")]] void run_with_avx512(
    const ms_coding& step, Count first, Count last) {
  run_tiles<ms_codecs::HostTeamWithF16c>(step, first, last);
}

[[gnu::flatten, gnu::target("avx2,bmi,bmi2,f16c")]] void run_with_avx2(const ms_coding& step,
                                                                       Count first, Count last) {
  run_tiles<ms_codecs::HostTeamWithF16c>(step, first, last);
}

// Few processors need this fallback, and marking it cold makes it quick to compile.
[[gnu::flatten, gnu::cold]] void run_plainly(const ms_coding& step, Count first, Count last) {
  run_tiles<ms_codecs::HostTeam>(step, first, last);
}

auto best_runner() {
  // VBMI2 marks the processors that keep their clock rate with wide vectors.
  if (__builtin_cpu_supports("avx512vbmi2")) return run_with_avx512;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") ? run_with_avx2
                                                                          : run_plainly;
}

#else

auto best_runner() { return run_tiles<ms_codecs::HostTeam>; }

#endif

}  // namespace

std::size_t coding_bytes(const ms_coding& step) {
  const bool is_for_one_block = step.pass % 2 == 1;  // stream/gpu/selection.cuh
  return (is_for_one_block ? 1 : ms_codecs::tiles_in(step.count)) * ms_codecs::kTileBytes;
}

void run_coding(const ms_coding& step, std::size_t begin, std::size_t end) {
  const Count first = ms_codecs::tiles_before(begin);
  const Count last = ms_codecs::tiles_before(end);
  if (step.codec != MS_CODEC_EXACT_SUM) return best_runner()(step, first, last);
  if (first == last) return;
  if (step.pass != MS_SUM_ADD) return ms_exact::finish(step);
  using ms_codecs::kTile;
  ms_exact::add_terms(step, first * kTile, std::min(last * kTile, step.count));
}

}  // namespace ms

size_t ms_selection_workspace(ms_place place, uint64_t count, unsigned kept) {
  if (place.vendor == MS_HOST) {
    return ms_codecs::Selector({.count = count, .kept = kept}).workspace_bytes();
  }
  return sizeof(ms_codecs::Selection) + ms_codecs::tiles_in(count) * sizeof(unsigned);
}
