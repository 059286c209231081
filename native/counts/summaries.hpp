// How ranks plan "fast" and "auto" without the whole matrix of counts. A node's ranks gather their
// lines, and all ranks then gather every node's summary. Both are arrays of int64:
//
//     a rank's line:     PlanTerms, the counts that it sends, the counts that it receives
//     a node's summary:  PlanTerms, Peaks, the bytes that it sends to each node
#pragma once

#include <cstring>

#include "mpistream_counts.h"
#include "patterns/algorithms.hpp"

namespace ms::alltoall {

// Ranks may differ in these, but must all derive the same plan.
struct PlanTerms {
  void merge(const PlanTerms& other) {
    step_bytes = std::min(step_bytes, other.step_bytes);
    any_on_gpu |= other.any_on_gpu;
    all_have_fabric &= other.all_have_fabric;
  }

  std::int64_t step_bytes, any_on_gpu, all_have_fabric;
};

// Views one rank's copy of the lines and the summaries.
class Summaries {
 public:
  static constexpr std::int64_t kTermsWords = sizeof(PlanTerms) / sizeof(std::int64_t);
  static constexpr std::int64_t kHeadWords = kTermsWords + sizeof(Peaks) / sizeof(std::int64_t);

  static std::int64_t line_words(int ranks) { return kTermsWords + 2 * std::int64_t{ranks}; }

  // The summaries are `stride` words apart. The lines' counts are in units of `unit` bytes.
  Summaries(const Nodes& nodes, int rank, const ms_node_tables& tables, std::int64_t unit)
      : tables_(tables),
        traffic_(nodes, nodes.of(rank), tables.lines + kTermsWords, line_words(nodes.ranks()),
                 unit) {}

  [[nodiscard]] const Traffic& traffic() const { return traffic_; }
  [[nodiscard]] std::int64_t* of(int node) const {
    return tables_.summaries + node * tables_.stride;
  }

  // Call this once the node's lines have come.
  void write_own() const {
    const PlanTerms terms =
        merged(tables_.lines, line_words(traffic_.nodes.ranks()), traffic_.all().size());
    const Peaks peaks(traffic_);
    std::int64_t* summary = of(traffic_.node);
    std::memcpy(summary, &terms, sizeof terms);
    std::memcpy(summary + kTermsWords, &peaks, sizeof peaks);
    traffic_.sum_by_node(summary + kHeadWords);
  }

  // Call these two once all the summaries have come.
  [[nodiscard]] PlanTerms terms() const {
    return merged(of(0), tables_.stride, traffic_.nodes.count());
  }

  [[nodiscard]] Survey survey(std::span<const Bytes> longest) const {
    const int nodes = traffic_.nodes.count();
    Survey survey{Matrix(of(0) + kHeadWords, nodes, tables_.stride), {}, longest};
    for (int node = 0; node < nodes; ++node)
      survey.peaks.push_back(read<Peaks>(of(node) + kTermsWords));
    return survey;
  }

 private:
  template <class Fields>
  static Fields read(const std::int64_t* words) {
    Fields fields;
    std::memcpy(static_cast<void*>(&fields), words, sizeof fields);
    return fields;
  }

  static PlanTerms merged(const std::int64_t* first, std::int64_t stride, std::int64_t count) {
    PlanTerms terms = read<PlanTerms>(first);
    for (std::int64_t index = 1; index < count; ++index)
      terms.merge(read<PlanTerms>(first + index * stride));
    return terms;
  }

  ms_node_tables tables_;
  Traffic traffic_;
};

}  // namespace ms::alltoall
