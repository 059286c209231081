#include <cstring>

#include "runtime/guard.hpp"
#include "summaries.hpp"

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

PlanTerms terms_of(const ms_counts_header& header) {
  return {header.step_bytes, header.is_on_gpu, header.has_fabric};
}

ms_alltoall_options options_for(const ms_counts& counts, const PlanTerms& terms) {
  return {counts.asked, counts.rank, terms.step_bytes, counts.costs[terms.any_on_gpu]};
}

struct CombinedHeader {
  PlanTerms terms;
  std::int64_t most_received = 0;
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

  CombinedHeader accord{terms_of(first)};
  for (int rank = 0; rank < size; ++rank) {
    const ms_counts_header terms = header(rank);
    if (received[rank] > terms.recv_rows) return std::nullopt;
    if (terms.claim != 0 && terms.claim != digest(table + kHeaderWords + rank, stride, size)) {
      return std::nullopt;
    }
    accord.terms.merge(terms_of(terms));
    accord.most_received = std::max(accord.most_received, received[rank]);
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
  counts->most_proxied =
      accord->terms.all_have_fabric != 0 ? 0 : accord->most_received * counts->row_bytes;
  if (counts->asked == MS_ALLTOALL_DIRECT || counts->asked == MS_ALLTOALL_SPREAD) {
    return ms_counts_adopt_own(counts, traffic.counts + counts->rank * traffic.stride);
  }
  const ms_alltoall_options options = options_for(*counts, accord->terms);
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

void ms_counts_measure_tables(int ranks, int nodes, int64_t* line_words, int64_t* summary_words) {
  *line_words = ms::alltoall::Summaries::line_words(ranks);
  *summary_words = ms::alltoall::Summaries::kHeadWords + nodes;
}

void ms_counts_write_line(const ms_counts* counts, const int64_t* sent, int64_t* line) {
  using namespace ms::alltoall;
  const int size = counts->placement.size;
  const PlanTerms terms = terms_of(counts->terms);
  std::memcpy(line, &terms, sizeof terms);
  std::copy_n(counts->received, size, std::copy_n(sent, size, line + Summaries::kTermsWords));
}

ms_status ms_counts_summarise(const ms_counts* counts, const ms_node_tables* tables,
                              int64_t* shifts) {
  using namespace ms::alltoall;
  return ms::guard([&] {
    const Nodes nodes(counts->placement);
    const Summaries summaries(nodes, counts->rank, *tables, counts->row_bytes);
    summaries.write_own();
    const std::span longest(shifts, 2 * static_cast<std::size_t>(nodes.ranks()));
    std::ranges::fill(longest, 0);
    note_shifts(summaries.traffic(), longest);
  });
}

ms_status ms_counts_adopt_summaries(ms_counts* counts, const ms_node_tables* tables,
                                    const int64_t* shifts) {
  using namespace ms::alltoall;
  thread_local Steps steps;
  ms_alltoall_algorithm taken{};
  const ms_status status = ms::guard([&] {
    const Nodes nodes(counts->placement);
    const Summaries summaries(nodes, counts->rank, *tables, counts->row_bytes);
    const PlanTerms terms = summaries.terms();
    const Survey survey = summaries.survey({shifts, 2 * static_cast<std::size_t>(nodes.ranks())});
    const Bytes busiest = std::ranges::max(survey.peaks, {}, &Peaks::total).total;
    counts->most_proxied = terms.all_have_fabric != 0 ? 0 : busiest;
    StepWriter writer(steps);
    taken = write_plan(summaries.traffic(), survey, options_for(*counts, terms), writer);
  });
  return status == MS_OK ? install(*counts, {taken, steps.data(), steps.size()}) : status;
}
