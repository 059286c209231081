// Records the process's trace in bounded memory. Any thread may call the recorder.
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

// Everything that has been recorded. Only the latest spans are kept; the rest covers the whole run.
struct History {
  std::vector<Span> spans;  // in the order that they ended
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

class Recorder {
 public:
  static constexpr std::size_t kMostSpans = std::size_t{1} << 16;

  // Returns null until turn_on() is called. Acquire: orders the construction before any use.
  static Recorder* get() { return instance.load(std::memory_order_acquire); }
  static Recorder& turn_on();

  Name name(std::string_view text);
  std::uint16_t operation(std::string_view name, std::optional<std::uint64_t> bytes);
  std::uint32_t number_queue() { return ++queues_; }

  // These stamp the spans with the current time. abandon() closes all of a queue's as unfinished.
  Slot open(const Span& span);
  void close(Slot slot, bool is_finished = true);
  void abandon(std::uint32_t queue);

  void blame(Slot wait, int peer);
  void note_unseen(std::uint64_t starts);

  // `world_ranks` maps the communicator's ranks to the world's, and must last until remove().
  void add(const FlowSource& source, const std::vector<int>& world_ranks);
  void remove(const FlowSource& source);

  // Returns a copy in which the open spans end now, unfinished.
  [[nodiscard]] History history() const;
  // Whether any span is open, or has ended since History::ended had this value.
  [[nodiscard]] bool has_news_since(std::uint64_t ended) const;

 private:
  Recorder() { past_.spans.reserve(kMostSpans); }

  void close_locked(Slot slot, bool is_finished, Time now);

  static inline std::atomic<Recorder*> instance{nullptr};

  std::atomic<std::uint32_t> queues_{0};
  mutable std::mutex mutex_;
  History past_;            // Its `spans` are a ring buffer.
  std::vector<Span> open_;  // Indexed by slot. A free slot has queue 0.
  std::vector<Slot> free_;
  std::size_t open_waits_ = 0;
  Time waiting_since_{};
  std::map<std::string, Name, std::less<>> names_;
  std::map<const FlowSource*, const std::vector<int>*> source_;
};

}  // namespace ms::trace
