#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trace/flows.hpp"
#include "trace/latencies.hpp"
#include "trace/span.hpp"

namespace ms::trace {

struct Operation {
  std::string name;
  std::optional<std::uint64_t> bytes;
  Latencies latencies;
};

// Apart from the spans, these cover the whole run.
struct History {
  std::vector<Span> spans;  // the latest, in the order of their ends
  std::uint64_t ended = 0;
  std::uint64_t unseen = 0;  // starts on a GPU that came and went between two samples
  bool has_samples = false;
  std::vector<std::string> names{"(unnamed)"};
  std::deque<Operation> operations{{"request"}};
  Flows flows;  // by world rank
  Time first{};
  Time last{};
  Duration waiting{};  // while some queue was in a wait
};

// The process's trace, in bounded memory. Any thread may call it.
class Recorder {
 public:
  static constexpr std::size_t kMostSpans = std::size_t{1} << 16;

  // Null until it is turned on, and then never again.
  static Recorder* get() { return instance.load(std::memory_order_acquire); }
  static Recorder& turn_on();

  Name name(std::string_view text);
  std::uint16_t operation(std::string_view name, std::optional<std::uint64_t> bytes);
  std::uint32_t number_queue() { return ++queues_; }

  // These read the clock.
  Slot open(const Span& span);
  void close(Slot slot, bool is_finished = true);
  void abandon(std::uint32_t queue);

  void blame(Slot wait, int peer);
  void note_unseen(std::uint64_t starts);

  // `world_ranks` has one for each rank of the communicator, and must last until it is removed.
  void add(const FlowSource& source, const std::vector<int>& world_ranks);
  void remove(const FlowSource& source);

  // As if the open spans were abandoned now.
  [[nodiscard]] History history() const;
  // Whether the history would differ from one whose `ended` was this.
  [[nodiscard]] bool has_news_since(std::uint64_t ended) const;

 private:
  Recorder() { past_.spans.reserve(kMostSpans); }

  void close_locked(Slot slot, bool is_finished, Time now);

  static inline std::atomic<Recorder*> instance{nullptr};

  std::atomic<std::uint32_t> queues_{0};
  mutable std::mutex mutex_;
  History past_;            // its spans are a ring
  std::vector<Span> open_;  // by slot; a free one has no queue
  std::vector<Slot> free_;
  std::size_t open_waits_ = 0;
  Time waiting_since_{};
  std::map<std::string, Name, std::less<>> names_;
  std::map<const FlowSource*, const std::vector<int>*> source_;
};

}  // namespace ms::trace
