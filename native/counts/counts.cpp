#include <cstring>

#include "mpistream_counts.h"
#include "patterns/algorithms.hpp"
#include "runtime/guard.hpp"

namespace ms::alltoall {
namespace {

constexpr std::int64_t kHeaderWords = sizeof(ms_counts_header) / sizeof(std::int64_t);
constexpr std::int64_t kFailed = 0;

// Ranks exchange this hash of recv_counts, because the counts themselves would double the table.
std::int64_t digest(const std::int64_t* counts, std::int64_t stride, int size) {
  constexpr std::uint64_t kMixer = 0x5851F42D4C957F2D;
  std::uint64_t sum = 0;
  for (int rank = 0; rank < size; ++rank) sum = (sum + counts[rank * stride]) * kMixer;
  return static_cast<std::int64_t>(sum | 1);
}

bool fits(std::span<const std::int64_t> counts, std::int64_t rows) {
  for (const std::int64_t count : counts) {
    if (count < 0 || count > rows) return false;
    rows -= count;
  }
  return true;
}

// The ranks' headers, combined. The headers may differ, but every rank must derive the same plan.
struct CombinedHeader {
  std::int64_t step_bytes = 0;  // the least that any rank offers
  std::int64_t most_received = 0;
  bool any_on_gpu = false;
  bool all_have_fabric = true;
};

std::optional<CombinedHeader> review(const std::int64_t* table, int size) {
  const std::int64_t stride = kHeaderWords + size;
  const auto header = [&](int rank) {
    ms_counts_header copy;
    std::memcpy(&copy, table + rank * stride, sizeof copy);
    return copy;
  };
  const ms_counts_header first = header(0);
  if (first.sequence == kFailed) return std::nullopt;

  thread_local std::vector<std::int64_t> sums;
  sums.assign(size, 0);
  std::int64_t* const received = sums.data();
  for (int rank = 0; rank < size; ++rank) {
    const ms_counts_header terms = header(rank);
    if (terms.sequence != first.sequence || terms.starts != first.starts) return std::nullopt;
    const std::int64_t* sent = table + rank * stride + kHeaderWords;
    for (int to = 0; to < size; ++to) received[to] += sent[to];
  }

  CombinedHeader accord{first.step_bytes};
  for (int rank = 0; rank < size; ++rank) {
    const ms_counts_header terms = header(rank);
    if (received[rank] > terms.recv_rows) return std::nullopt;
    if (terms.claim != 0 && terms.claim != digest(table + kHeaderWords + rank, stride, size)) {
      return std::nullopt;
    }
    accord.step_bytes = std::min(accord.step_bytes, terms.step_bytes);
    accord.most_received = std::max(accord.most_received, received[rank]);
    accord.any_on_gpu |= terms.is_on_gpu != 0;
    accord.all_have_fabric &= terms.has_fabric != 0;
  }
  return accord;
}

ms_status install(ms_counts& counts, const ms_alltoall_plan& plan) {
  counts.schedule->steps = plan.steps;
  counts.schedule->step_count = plan.step_count;
  counts.taken = plan.algorithm;
  return counts.is_matched != 0 ? ms_request_replan(counts.request, counts.schedule) : MS_OK;
}

}  // namespace
}  // namespace ms::alltoall

void ms_counts_write_header(const ms_counts* counts, int64_t* line, const int64_t* claimed) {
  using namespace ms::alltoall;
  const int size = counts->placement.size;
  ms_counts_header header = counts->terms;
  header.starts = static_cast<std::int64_t>(ms_request_starts(counts->request));
  header.claim = claimed != nullptr ? digest(claimed, 1, size) : 0;
  const bool is_claim_sound = claimed == nullptr || *std::min_element(claimed, claimed + size) >= 0;
  const std::int64_t* sent = line + kHeaderWords;
  if (!fits({sent, sent + size}, counts->send_rows) || !is_claim_sound) header.sequence = kFailed;
  std::memcpy(line, &header, sizeof header);
}

ms_status ms_counts_adopt(ms_counts* counts, const int64_t* table) {
  using namespace ms::alltoall;
  const int size = counts->placement.size;
  std::optional<CombinedHeader> accord;
  const ms_status verdict = ms::guard([&] { return (accord = review(table, size)).has_value(); });
  if (!accord) return verdict;

  const ms_traffic traffic{counts->placement, table + kHeaderWords, kHeaderWords + size,
                           counts->row_bytes};
  for (int from = 0; from < size; ++from) {
    counts->received[from] = traffic.counts[from * traffic.stride + counts->rank];
  }
  counts->most_proxied = accord->all_have_fabric ? 0 : accord->most_received * counts->row_bytes;
  if (counts->asked == MS_ALLTOALL_DIRECT || counts->asked == MS_ALLTOALL_SPREAD) {
    return ms_counts_adopt_own(counts, traffic.counts + counts->rank * traffic.stride);
  }
  const ms_alltoall_options options{counts->asked, counts->rank, accord->step_bytes,
                                    counts->costs[accord->any_on_gpu ? 1 : 0]};
  ms_alltoall_plan plan;
  const ms_status status = ms_alltoall_make_plan(&traffic, &options, &plan);
  return status == MS_OK ? install(*counts, plan) : status;
}

ms_status ms_counts_adopt_own(ms_counts* counts, const int64_t* sent) {
  using namespace ms::alltoall;
  thread_local Steps steps;
  const ms_status status = ms::guard([&] {
    StepWriter writer(steps);
    const Blocks blocks{counts->placement.size, counts->rank, sent, counts->received, 1,
                        counts->row_bytes};
    write_shifts(blocks, counts->asked == MS_ALLTOALL_SPREAD, writer);
  });
  return status == MS_OK ? install(*counts, {counts->asked, steps.data(), steps.size()}) : status;
}
