// Plans "fast" and "auto" for counts that are made in the stream. A start calls the planner up to
// three times. The first two plans gather the lines and the summaries (summaries.hpp) through the
// request's own pipes, and the last moves the rows.
#include "runtime/guard.hpp"
#include "summaries.hpp"

namespace ms::alltoall {
namespace {

// Below this, gathering the summaries takes longer than FAST could save.
constexpr Bytes kLeastWorthPlanning = 256 << 10;
// With more ranks, the shifts would outweigh the summaries, and "spread" has too many rounds
// anyway.
constexpr int kMostRanksWithShifts = 256;
constexpr Bytes kWordBytes = sizeof(std::int64_t);

// The node's lines come first, and then the summaries. Each of those may end with its node's
// shifts.
struct Layout {
  Layout(const Nodes& nodes, const ms_start_planner& planner)
      : line(Summaries::line_words(nodes.ranks())),
        summaries(line * nodes.size(nodes.of(planner.rank))),
        shifts(Summaries::kHeadWords + nodes.count()),
        stride(shifts + (planner.asked == MS_ALLTOALL_AUTO && nodes.ranks() <= kMostRanksWithShifts
                             ? 2 * nodes.ranks()
                             : 0)) {}

  [[nodiscard]] Span line_at(std::int64_t place) const {
    return {MS_WIDE, kWordBytes * place * line, kWordBytes * line};
  }
  [[nodiscard]] Span summary_of(int node) const {
    return {MS_WIDE, kWordBytes * (summaries + node * stride), kWordBytes * stride};
  }

  std::int64_t line, summaries, shifts, stride;  // in words
};

// Two nodes swap their summaries on one of their rails. Returns the place of its end in `node`.
int fetcher(const Nodes& nodes, int node, int other) {
  return nodes.rail_end(node, other, (node + other) % nodes.rails(node, other));
}

class StartPlanner {
 public:
  StartPlanner(ms_start_planner& planner, const ms_start_counts& counts, StepWriter& writer)
      : planner_(planner),
        counts_(counts),
        writer_(writer),
        nodes_(planner.placement),
        node_(nodes_.of(planner.rank)),
        place_(nodes_.place(planner.rank)),
        neighbours_(nodes_.members(node_)),
        layout_(nodes_, planner),
        words_(static_cast<std::int64_t*>(counts.tables)),
        summaries_(nodes_, planner.rank, {words_, words_ + layout_.summaries, layout_.stride}, 1) {}

  ms_plan_kind write() {
    if (counts_.call == 0) gather_lines();
    const int stage = counts_.call + (neighbours_.size() == 1 ? 1 : 0);
    if (stage == 1) gather_summaries();
    return stage < 2 ? MS_PLAN_PART : move_rows();
  }

 private:
  void gather_lines() {
    std::int64_t* line = words_ + place_ * layout_.line;
    const PlanTerms terms{planner_.step_bytes, planner_.is_on_gpu, planner_.has_fabric};
    std::memcpy(line, &terms, sizeof terms);
    line = std::copy_n(counts_.sent, nodes_.ranks(), line + Summaries::kTermsWords);
    std::copy_n(counts_.received, nodes_.ranks(), line);
    for (int place = 0; place < std::ssize(neighbours_); ++place) {
      if (place == place_) continue;
      writer_.receive(neighbours_[place], layout_.line_at(place));
      writer_.send(neighbours_[place], layout_.line_at(place_));
    }
  }

  [[nodiscard]] std::span<Bytes> shifts_of(int node) const {
    return std::span(summaries_.of(node), layout_.stride).subspan(layout_.shifts);
  }

  // Each rank passes the summaries that it has fetched to the rest of its node.
  void gather_summaries() {
    summaries_.write_own();
    if (const std::span shifts = shifts_of(node_); !shifts.empty()) {
      std::ranges::fill(shifts, 0);
      note_shifts(summaries_.traffic(), shifts);
    }
    std::vector<std::vector<Span>> fetched_by(neighbours_.size());
    for (int other = 0; other < nodes_.count(); ++other) {
      if (other == node_) continue;
      const int place = fetcher(nodes_, node_, other);
      fetched_by[place].push_back(layout_.summary_of(other));
      if (place != place_) continue;
      const int peer = nodes_.members(other)[fetcher(nodes_, other, node_)];
      writer_.receive(peer, layout_.summary_of(other));
      writer_.send(peer, layout_.summary_of(node_));
    }
    writer_.next_round();
    for (int place = 0; place < std::ssize(neighbours_); ++place) {
      if (place == place_) continue;
      for (const Span& summary : fetched_by[place]) writer_.receive(neighbours_[place], summary);
      for (const Span& summary : fetched_by[place_]) writer_.send(neighbours_[place], summary);
    }
  }

  ms_plan_kind move_rows() {
    const std::span longest = shifts_of(0);
    for (int node = 1; node < nodes_.count(); ++node) {
      std::ranges::transform(longest, shifts_of(node), longest.begin(), std::ranges::max);
    }
    const PlanTerms terms = summaries_.terms();
    const ms_alltoall_options options{planner_.asked, planner_.rank, terms.step_bytes,
                                      planner_.costs[2 * terms.all_have_fabric + terms.any_on_gpu]};
    const auto taken =
        write_plan(summaries_.traffic(), summaries_.survey(longest), options, writer_);
    __atomic_store_n(&planner_.taken, taken, __ATOMIC_RELAXED);
    return taken == MS_ALLTOALL_DIRECT ? MS_PLAN_DIRECT : MS_PLAN_REST;
  }

  ms_start_planner& planner_;
  const ms_start_counts& counts_;
  StepWriter& writer_;
  Nodes nodes_;
  int node_, place_;
  std::span<const int> neighbours_;
  Layout layout_;
  std::int64_t* words_;
  Summaries summaries_;
};

ms_status plan_start(void* context, const ms_start_counts* counts, ms_start_plan* plan) {
  thread_local Steps steps;
  auto& planner = *static_cast<ms_start_planner*>(context);
  *plan = {MS_PLAN_DIRECT};
  if (planner.asked == MS_ALLTOALL_AUTO && counts->most_sent < kLeastWorthPlanning) {
    __atomic_store_n(&planner.taken, MS_ALLTOALL_DIRECT, __ATOMIC_RELAXED);
    return MS_OK;
  }
  const ms_status status = guard([&] {
    StepWriter writer(steps);
    plan->kind = StartPlanner(planner, *counts, writer).write();
    plan->steps = steps.data();
    plan->step_count = plan->kind == MS_PLAN_DIRECT ? 0 : steps.size();
  });
  plan->error = last_text.c_str();
  return status;
}

}  // namespace
}  // namespace ms::alltoall

ms_status ms_start_planner_attach(ms_start_planner* planner, ms_stream_counts* counts) {
  using namespace ms::alltoall;
  return ms::guard([&] {
    const Nodes nodes(planner->placement);
    const int node = nodes.of(planner->rank), place = nodes.place(planner->rank);
    const std::size_t own = nodes.size(node);
    std::size_t widest = 0, fetched = 0;
    for (int other = 0; other < nodes.count(); ++other) {
      widest = std::max<std::size_t>(widest, nodes.size(other));
      fetched += other != node && fetcher(nodes, node, other) == place ? 1 : 0;
    }
    const Layout layout(nodes, *planner);
    counts->plan = plan_start;
    counts->planner = planner;
    counts->must_plan = planner->asked == MS_ALLTOALL_FAST ? 1 : 0;
    counts->table_bytes = layout.summary_of(nodes.count()).offset;
    // A round of FAST handles four tiles, and meets each piece at most twice. A tile has at most a
    // piece for each cell, and one more for each move that fills a rail or ends a surplus.
    const std::size_t of_fast = 8 * (own * widest + own + widest) + 2 * own + 8;
    const std::size_t of_summaries = nodes.count() + own * fetched;
    counts->widest_round = std::max(of_fast, of_summaries);
  });
}
